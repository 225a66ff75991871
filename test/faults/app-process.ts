import { type ChildProcess, fork } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { until } from '../support/wait.js';

const TYPESCRIPT = new URL('../support/run-typescript.js', import.meta.url).href;
/** Far beyond any start-up or `shutdownTimeout`, so that only a hang reaches it. */
export const HANG = 120_000;

/** A Nest app in a child process. It gets its settings as JSON, and sends words over IPC. */
export class AppProcess {
  readonly heard: string[] = [];
  /** The end of what it has printed. */
  output = '';
  private readonly child: ChildProcess;

  constructor(script: string, settings: object, env: NodeJS.ProcessEnv = {}, print?: (text: string) => void) {
    this.child = fork(fileURLToPath(new URL(script, import.meta.url)), [JSON.stringify(settings)], {
      execArgv: ['--import', TYPESCRIPT],
      env: { ...process.env, NO_COLOR: '1', ...env },
      silent: true,
    });
    this.child.on('message', (word: string) => this.heard.push(word));
    for (const stream of [this.child.stdout!, this.child.stderr!]) {
      stream.setEncoding('utf8').on('data', (text: string) => {
        this.output = (this.output + text).slice(-4000);
        print?.(text);
      });
    }
  }

  /** The signal or the code that it ended with. */
  get ending(): string | number | undefined {
    return this.child.signalCode ?? this.child.exitCode ?? undefined;
  }

  assertRunning(): void {
    if (this.ending !== undefined) throw new Error(`The app has ended, with ${this.ending}:\n${this.output}`);
  }

  /** Polls until `check` holds, and fails if the app ends or hangs first. */
  async waitUntil(what: string, check: () => boolean): Promise<void> {
    const deadline = Date.now() + HANG;
    await until(() => {
      if (check()) return true;
      this.assertRunning();
      if (Date.now() > deadline) throw new Error(`The app took over ${HANG / 1000} s to ${what}:\n${this.output}`);
      return false;
    }, Infinity);
  }

  async end(signal: NodeJS.Signals): Promise<void> {
    this.child.kill(signal);
    await this.waitUntil(`end after ${signal}`, () => this.ending !== undefined);
  }
}
