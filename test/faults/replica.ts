import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { AppProcess } from './app-process.js';
import type { ReplicaSettings } from './app/settings.js';
import { CuttableProxy } from './proxy.js';

type Given = Omit<ReplicaSettings, 'brokerPort' | 'storeUrl'>;

/** One replica through all its processes, with a link of its own to the broker and to the store. */
export class Replica {
  private process: AppProcess | undefined;

  private constructor(
    private readonly given: Given,
    private readonly links: readonly CuttableProxy[],
    private readonly storeUrl: string | undefined,
  ) {}

  static async create(given: Given, brokerPort: number, storeUrl: string | undefined): Promise<Replica> {
    const ports = storeUrl === undefined ? [brokerPort] : [brokerPort, Number(new URL(storeUrl).port)];
    return new Replica(given, await Promise.all(ports.map((port) => CuttableProxy.to(port))), storeUrl);
  }

  async start(): Promise<void> {
    const [brokerPort, storePort] = this.links.map(({ port }) => port);
    const storeUrl = this.storeUrl?.replace(/:\d+/, `:${storePort}`);
    const log = join(this.given.folder, `replica-${this.given.replica}.log`);
    this.process = new AppProcess(
      './app/replica.ts',
      { ...this.given, brokerPort, storeUrl } satisfies ReplicaSettings,
      { PUBSUB_EMULATOR_HOST: `127.0.0.1:${brokerPort}` },
      (text) => appendFileSync(log, text),
    );
    await this.whenHealthy();
  }

  async whenHealthy(): Promise<void> {
    const process = this.process!;
    process.heard.length = 0;
    await process.waitUntil('become healthy', () => {
      // The app repeats its health, and its first word may have been on its way since before the fault.
      return process.heard.length > 1 && process.heard.at(-1) === 'up';
    });
  }

  assertRunning(): void {
    this.process?.assertRunning();
  }

  async end(signal: NodeJS.Signals): Promise<void> {
    const process = this.process!;
    process.assertRunning();
    await process.end(signal);
    if (process.ending === signal || process.ending === 0) return;
    throw new Error(`After ${signal} the app ended with ${process.ending}:\n${process.output}`);
  }

  async cut(): Promise<void> {
    await Promise.all(this.links.map((link) => link.cut()));
  }

  mend(): void {
    for (const link of this.links) link.mend();
  }

  async dispose(): Promise<void> {
    await this.process?.end('SIGKILL');
    for (const link of this.links) link.close();
  }
}
