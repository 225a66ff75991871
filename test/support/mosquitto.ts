import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { freePort, until } from './wait.js';

export interface MosquittoOptions {
  /** Lines added after the listener's. Without `max_queued_messages` the stock queue of 1,000 applies. */
  config?: string | string[];
  /** The lines of an ACL file. */
  acl?: string | string[];
  /** Keeps sessions and retained messages across `stop()` and `restart()`. */
  persistence?: boolean;
  /** Uses the recent build where there is one. Mosquitto 2.0.11 exceeds a client's Receive Maximum. */
  recent?: boolean;
  port?: number;
}

export interface Mosquitto {
  readonly url: string;
  readonly port: number;
  /** What it has logged so far. */
  log(): string;
  /** SIGTERM. Its data stays until this process exits, so `start()` can follow. */
  stop(): Promise<void>;
  /** SIGKILL. */
  kill(): Promise<void>;
  start(): Promise<void>;
  restart(): Promise<void>;
}

/** The system's Mosquitto as `path`, and a second, recent build as `recent`. Undefined where there is neither. */
export function findMosquitto(): { path: string; recent: string | undefined } | undefined {
  const directories = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'];
  const system = directories.map((directory) => join(directory, 'mosquitto')).find((path) => existsSync(path));
  const recent = [process.env.MOSQUITTO_RECENT, resolve('.cache/mosquitto/sbin/mosquitto')].find(
    (path) => path && existsSync(path),
  );
  const path = system ?? recent;
  return path === undefined ? undefined : { path, recent };
}

const cleanUps: (() => void)[] = [];
process.once('exit', () => cleanUps.forEach((cleanUp) => cleanUp()));

export async function startMosquitto(options: MosquittoOptions = {}): Promise<Mosquitto> {
  const found = findMosquitto();
  if (!found) throw new Error('Mosquitto is not installed.');
  const program = (options.recent && found.recent) || found.path;
  const port = options.port ?? (await freePort());
  const directory = mkdtempSync(join(tmpdir(), 'mosquitto-'));
  const file = (name: string, lines: (string | string[])[]): string => {
    writeFileSync(join(directory, name), `${lines.flat().join('\n')}\n`, { mode: 0o600 });
    return join(directory, name);
  };
  const config = file('mosquitto.conf', [
    // Started by root, it would turn into a user who cannot read these files.
    `user ${userInfo().username}`,
    `listener ${port} 127.0.0.1`,
    'allow_anonymous true',
    options.acl === undefined ? [] : `acl_file ${file('acl', [options.acl])}`,
    options.persistence ? ['persistence true', `persistence_location ${directory}/`] : [],
    options.config ?? [],
  ]);

  let child: ChildProcess | undefined;
  let log = '';
  cleanUps.push(() => {
    child?.kill('SIGKILL');
    rmSync(directory, { recursive: true, force: true });
  });

  const start = async (): Promise<void> => {
    if (child) return;
    const from = log.length;
    const started = (child = spawn(program, ['-c', config], { stdio: ['ignore', 'ignore', 'pipe'] }));
    started.stderr.on('data', (chunk: Buffer) => (log += chunk.toString()));
    started.once('close', () => (child = undefined));
    await until(() => {
      if (!child) throw new Error(`Mosquitto did not start:\n${log.slice(from)}`);
      return / running$/m.test(log.slice(from));
    });
  };
  const end = async (signal: NodeJS.Signals): Promise<void> => {
    if (!child) return;
    const closed = once(child, 'close');
    child.kill(signal);
    await closed;
  };

  await start();
  return {
    url: `mqtt://127.0.0.1:${port}`,
    port,
    log: () => log,
    start,
    stop: () => end('SIGTERM'),
    kill: () => end('SIGKILL'),
    restart: () => end('SIGTERM').then(start),
  };
}
