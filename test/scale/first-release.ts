import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, symlinkSync } from 'node:fs';
import { resolve } from 'node:path';

const COMMIT = 'd1322c0';
const FOLDER = resolve('.cache/release-0.1');
const FILES = ['test/store/service.js', 'test/support/retry-store.js'];

/** Builds release 0.1 from this repository's history, and returns a copy of the service that runs on it. */
export function firstRelease(): string {
  if (!existsSync(`${FOLDER}/node_modules`)) {
    mkdirSync(FOLDER, { recursive: true });
    const input = execFileSync('git', ['archive', COMMIT], { maxBuffer: 1 << 28 });
    execFileSync('tar', ['-x', '-C', FOLDER], { input });
    symlinkSync(resolve('node_modules'), `${FOLDER}/node_modules`);
  }
  execFileSync('npx', ['tsc', '-p', 'tsconfig.build.json'], { cwd: FOLDER });
  for (const file of FILES) cpSync(file, `${FOLDER}/${file}`);
  return `${FOLDER}/${FILES[0]}`;
}
