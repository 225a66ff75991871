import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const repository = fileURLToPath(new URL('../..', import.meta.url));

/** A folder outside the checkout, removed at exit. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'nestjs-outcomes-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Runs a command to its end, and returns all that it printed. A process that stays alive fails at the time limit. */
export function run(cwd: string, command: string, args: string[], { minutes = 10, show = false } = {}): string {
  const result = spawnSync(command, args, {
    cwd,
    encoding: 'utf8',
    timeout: minutes * 60_000,
    stdio: show ? 'inherit' : 'pipe',
    maxBuffer: 1 << 26,
  });
  const output = `${result.stdout ?? ''}${result.stderr ?? ''}`;
  if (result.status !== 0)
    throw new Error(`${command} ${args.join(' ')} failed in ${cwd}\n${output}`, { cause: result.error });
  return output;
}
