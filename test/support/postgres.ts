import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import type { Pool } from 'pg';
import { freePort, until } from './wait.js';

const DEBIAN = '/usr/lib/postgresql';

/** The folder of its programs. Debian keeps them off PATH. */
export function findPostgres(): string | undefined {
  const versions = existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, 'bin')) : [];
  const folders = [...versions, ...(process.env.PATH ?? '').split(delimiter)];
  return folders.find((folder) => ['postgres', 'initdb'].every((name) => existsSync(join(folder, name))));
}

/** `end` resolves before the sockets have closed, so a server that stops next would raise errors on them. */
export function endPool(pool: Pool): Promise<void> {
  return pool.on('error', () => undefined).end();
}

/** It refuses to run as root. */
function unprivilegedUser(): { uid: number; gid: number } | undefined {
  if (process.getuid?.() !== 0) return undefined;
  const [uid, gid] = ['-u', '-g'].map((flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' })));
  return { uid, gid };
}

/** A new cluster on loopback. Its data lasts from `stop` to `start`, and `remove` ends it. */
export async function startPostgres() {
  const programs = findPostgres();
  if (!programs) throw new Error('PostgreSQL is not installed.');
  const port = await freePort();
  const data = mkdtempSync(join(tmpdir(), 'postgres-'));
  const user = unprivilegedUser();
  if (user) chownSync(data, user.uid, user.gid);
  const options = { ...user, cwd: data, env: { ...process.env, LC_ALL: 'C' } };
  execFileSync(join(programs, 'initdb'), ['-D', data, '-U', 'test', '-A', 'trust', '--no-sync'], options);

  let child: ChildProcess | undefined;
  const start = async () => {
    const settings = ['-D', data, '-p', String(port), '-h', '127.0.0.1', '-k', '', '-F'];
    const started = (child = spawn(join(programs, 'postgres'), settings, { ...options, stdio: 'pipe' }));
    let log = '';
    started.stderr.on('data', (chunk: Buffer) => (log += chunk.toString()));
    await until(() => {
      if (started.exitCode !== null) throw new Error(`PostgreSQL did not start:\n${log}`);
      return log.includes('ready to accept connections');
    }, 30_000);
  };
  /** A fast shutdown, which ends open transactions. */
  const stop = async () => {
    if (child?.exitCode !== null) return;
    child.kill('SIGINT');
    await once(child, 'exit');
  };
  await start();
  return {
    url: `postgres://test@127.0.0.1:${port}/postgres`,
    start,
    stop,
    remove: () => stop().then(() => rmSync(data, { recursive: true, force: true })),
  };
}
