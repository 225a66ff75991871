import Denque from 'denque';
import type { StoreLimits } from './options.js';
import type { Store } from './store.js';
import type { Write } from './writer.js';

const DEFAULT_MAX_PENDING = { shared: 10_000_000, inMemory: 100_000 };

/** Keeps a store within `maxPending` and `maxPendingBytes`, by making new records wait in line for room. */
export class Quota {
  private readonly line = new Denque<Write>();
  /** Beside what the store has: the new records that are on their way, less those that are set aside. */
  private readonly extra = { count: 0, bytes: 0 };
  private maxPending: number;
  private maxPendingBytes: number;

  constructor(
    private readonly store: Store,
    limits: StoreLimits,
    private readonly send: (write: Write) => void,
  ) {
    this.maxPending = limits.maxPending ?? DEFAULT_MAX_PENDING[store.isShared ? 'shared' : 'inMemory'];
    this.maxPendingBytes = (!store.isShared && limits.maxPendingBytes) || Infinity;
  }

  get count(): number {
    let count = this.extra.count;
    for (const { waiting, held } of this.store.queues().values()) count += waiting + held;
    return count;
  }

  get isOverflowing(): boolean {
    return !this.line.isEmpty();
  }

  /** With this much more. */
  isFull(records = 0, bytes = 0): boolean {
    const allBytes = this.store.bytesInMemory + this.extra.bytes + bytes;
    return this.count + records >= this.maxPending || allBytes >= this.maxPendingBytes;
  }

  problem(): string | undefined {
    if (!this.isOverflowing) return undefined;
    const limit = this.count >= this.maxPending ? 'maxPending' : 'maxPendingBytes';
    return (
      `waiting retries have reached ${limit} (${this[limit]}), so messages that need another stay ` +
      `unacknowledged. Raise ${limit}, or shorten the delays.`
    );
  }

  /** Sends the write of a new record when there is room for it. It counts until `uncount` is called for it. */
  enter(write: Write): void {
    this.line.push(write);
    this.review();
  }

  /** The same without waiting. */
  admit(write: Write): void {
    this.recount(write.size);
    this.send(write);
  }

  uncount(bytes: number): void {
    this.extra.count--;
    this.extra.bytes -= bytes;
    this.review();
  }

  recount(bytes: number): void {
    this.extra.count++;
    this.extra.bytes += bytes;
  }

  lift(): void {
    this.maxPending = this.maxPendingBytes = Infinity;
    this.review();
  }

  review(): void {
    while (this.isOverflowing && !this.isFull()) this.admit(this.line.shift() as Write);
  }
}
