import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { freePort, until } from './wait.js';

export interface Emulator {
  /** As in `PUBSUB_EMULATOR_HOST`. */
  readonly host: string;
  stop(): Promise<void>;
}

function onPath(command: string): string | undefined {
  return (process.env.PATH ?? '')
    .split(delimiter)
    .map((folder) => join(folder, command))
    .find((file) => existsSync(file));
}

/** Google's Pub/Sub emulator, where the Cloud SDK has it and Java is installed. */
export function findEmulator(): { java: string; jar: string } | undefined {
  const gcloud = onPath('gcloud');
  const java = onPath('java');
  if (!gcloud || !java) return undefined;
  const folder = join(dirname(realpathSync(gcloud)), '..', 'platform', 'pubsub-emulator', 'lib');
  const jar = existsSync(folder) ? readdirSync(folder).find((file) => file.endsWith('.jar')) : undefined;
  return jar ? { java, jar: join(folder, jar) } : undefined;
}

/** Runs the jar itself: `gcloud` would check for updates, and leave Java running when it is stopped. */
export async function startEmulator(): Promise<Emulator> {
  const found = findEmulator();
  if (!found) throw new Error("Google's emulator needs Java and `gcloud components install pubsub-emulator`.");
  const port = await freePort();
  const quickStart = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC'];
  const child = spawn(found.java, [...quickStart, '-jar', found.jar, '--host=127.0.0.1', `--port=${port}`]);
  const exited = once(child, 'exit');
  const stop = async (): Promise<void> => {
    child.kill('SIGKILL');
    await exited;
  };
  let log = '';
  for (const output of [child.stdout, child.stderr]) {
    output.on('data', (chunk: Buffer) => (log = (log + chunk.toString()).slice(-4000)));
  }
  try {
    await until(() => {
      if (child.exitCode !== null) throw new Error(`The emulator exited:\n${log}`);
      return log.includes('Server started');
    }, 60_000);
  } catch (error) {
    await stop();
    throw error;
  }
  return { host: `127.0.0.1:${port}`, stop };
}
