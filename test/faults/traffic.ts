import { sleep } from '../support/wait.js';
import { HANG } from './app-process.js';
import type { Broker } from './brokers/broker.js';
import type { History } from './history.js';

const BATCH = 10;

/** Publishes numbered messages at a steady rate, and records those that the broker confirms. */
export class Traffic {
  private nextId = 0;
  private begun = 0;

  constructor(
    private readonly broker: Broker,
    private readonly history: History,
    private readonly rate: number,
  ) {}

  /** Resolves when `total` messages have been confirmed since the start. */
  async flowUpTo(total: number): Promise<void> {
    const [startedAt, first] = [Date.now(), this.begun];
    const batches: Promise<void>[] = [];
    while (this.begun < total) {
      const size = Math.min(BATCH, total - this.begun);
      const batch = this.confirm(size);
      // It is awaited below, and must not count as unhandled before then.
      batch.catch(() => undefined);
      batches.push(batch);
      this.begun += size;
      await sleep(Math.max(0, startedAt + ((this.begun - first) / this.rate) * 1000 - Date.now()));
    }
    await Promise.all(batches);
  }

  /** A publish that fails may have arrived, so the next try has new ids: no duplicate is the publisher's. */
  private async confirm(size: number): Promise<void> {
    for (const deadline = Date.now() + HANG; ; await sleep(200)) {
      const ids = Array.from({ length: size }, () => this.nextId++);
      const at = Date.now();
      try {
        await this.broker.publish(ids.map((id) => Buffer.from(JSON.stringify({ id }))));
        return this.history.add({ type: 'published', ids, at });
      } catch (error) {
        if (Date.now() > deadline) throw error;
      }
    }
  }
}
