import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const root = new URL('../../', import.meta.url);
const cache = fileURLToPath(new URL('.cache/transpiled/', root));

export function resolve(specifier, context, next) {
  const entry = /^nestjs-outcomes(?:\/(\w+))?$/.exec(specifier);
  if (entry) return next(new URL(`lib/${entry[1] ?? '.'}/index.ts`, root).href, context);
  if (specifier.startsWith('.') && context.parentURL?.endsWith('.ts')) {
    const source = new URL(specifier.replace(/\.js$/, '.ts'), context.parentURL);
    if (existsSync(source)) return next(source.href, context);
  }
  return next(specifier, context);
}

export async function load(url, context, next) {
  if (!url.endsWith('.ts')) return next(url, context);
  const source = readFileSync(new URL(url), 'utf8');
  const cached = cache + createHash('sha1').update(source).digest('hex');
  if (!existsSync(cached)) {
    const { default: ts } = await import('typescript');
    const compilerOptions = {
      module: 'esnext',
      target: 'es2023',
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
    };
    mkdirSync(cache, { recursive: true });
    writeFileSync(`${cached}.${process.pid}`, ts.transpileModule(source, { compilerOptions }).outputText);
    renameSync(`${cached}.${process.pid}`, cached);
  }
  return { format: 'module', source: readFileSync(cached, 'utf8'), shortCircuit: true };
}
