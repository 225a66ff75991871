import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import ts from 'typescript';

const pages = ['README.md', ...readdirSync('docs').map((name) => `docs/${name}`)].map((path) => ({
  path,
  text: readFileSync(path, 'utf8'),
}));

describe('the docs', () => {
  it('have examples that compile', () => {
    // As if in a folder of the sample, so that an example can import from it.
    const examples = new Map(
      pages.flatMap(({ path, text }) =>
        [...text.matchAll(/^```ts\n(.*?)^```/gms)].map(([, code], index): [string, string] => [
          resolve('sample/docs', `${path.replace(/\W/g, '-')}-${index + 1}.ts`),
          `${code}\nexport {};`,
        ]),
      ),
    );
    const { config } = ts.readConfigFile('tsconfig.json', (path) => ts.sys.readFile(path));
    const { options } = ts.parseJsonConfigFileContent(config, ts.sys, resolve());
    const host = ts.createCompilerHost(options);
    host.readFile = (path) => examples.get(path) ?? ts.sys.readFile(path);
    const program = ts.createProgram([...examples.keys()], { ...options, types: ['node', 'jest'] }, host);
    const faults = [...examples.keys()].flatMap((path) => {
      const file = program.getSourceFile(path);
      return [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)];
    });

    expect(examples.size).toBeGreaterThan(10);
    expect(ts.formatDiagnostics(faults, host)).toBe('');
  }, 120_000);

  it('link only to files that exist', () => {
    const broken = pages.flatMap(({ path, text }) =>
      [...text.matchAll(/\]\((?!https?:|#)([^)#]+)/g)]
        .filter(([, target]) => !existsSync(resolve(dirname(path), target)))
        .map(([, target]) => `${path}: ${target}`),
    );
    expect(broken).toEqual([]);
  });
});
