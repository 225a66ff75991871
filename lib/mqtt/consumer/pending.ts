import Denque from 'denque';
import { OutcomesError } from '../../core/errors.js';
import type { RetryRecord, RetryStore } from '../stores/retry-store.js';
import type { StoreCalls } from './store-calls.js';

/** A record that this process holds. */
export class PendingRetry {
  /** What it counts toward `maxPendingBytes`; undefined while it has no slot. */
  bytes: number | undefined = undefined;
  isDue = false;
  isCleared = false;

  constructor(readonly record: RetryRecord) {}

  get dueAt(): number {
    return this.record.dueAt;
  }
}

interface Parking {
  readonly retry: PendingRetry;
  readonly parked: () => void;
}

/** The records that this process holds: writes and clears them, and keeps their number and bytes in bounds. */
export class Pending {
  private readonly byId = new Map<string, PendingRetry>();
  private readonly line = new Denque<Parking>();
  private slots = 0;
  private bytes = 0;

  constructor(
    private readonly store: RetryStore,
    private readonly writes: StoreCalls,
    private limits: { readonly maxPending: number; readonly maxPendingBytes: number },
    private readonly report: (error: OutcomesError) => void,
  ) {}

  get isFull(): boolean {
    return this.slots >= this.limits.maxPending || this.bytes >= this.limits.maxPendingBytes;
  }

  /** Whether a record waits for a slot. */
  get isOverflowing(): boolean {
    return !this.line.isEmpty();
  }

  problem(): string | undefined {
    if (!this.isOverflowing) return undefined;
    const limit = this.slots >= this.limits.maxPending ? 'maxPending' : 'maxPendingBytes';
    return (
      `waiting retries have reached ${limit} (${this.limits[limit]}), so messages that need another stay ` +
      `unacknowledged. Raise ${limit}, or shorten the delays.`
    );
  }

  holds(id: string): boolean {
    return this.byId.has(id);
  }

  /** Holds a record that is in the store already, and so cannot be turned away. */
  take(record: RetryRecord): PendingRetry {
    const retry = new PendingRetry(record);
    this.admit(retry);
    return retry;
  }

  /** Writes a record once it has a slot. It inherits the slot of the one that it `replaces`, and so never waits. */
  park(retry: PendingRetry, replaces: PendingRetry | undefined, parked: () => void): void {
    if (!replaces && this.isFull) {
      this.line.push({ retry, parked });
      return this.report(
        new OutcomesError('TOO_MANY_RETRIES', this.problem() as string, { handler: retry.record.handler }),
      );
    }
    this.admit(retry);
    this.write(retry, parked);
    if (replaces) this.vacate(replaces);
  }

  parkAllAgain(): void {
    for (const retry of this.byId.values()) this.write(retry);
  }

  clear(retry: PendingRetry): void {
    const { record } = retry;
    retry.isCleared = true;
    this.writes.push({
      key: record.id,
      handler: record.handler,
      purpose: 'clear a finished retry',
      attempt: () => this.store.clear(record),
      succeeded: () => this.forget(retry),
    });
  }

  /** Lets go of a record, and leaves the store as it is. */
  forget(retry: PendingRetry): void {
    this.byId.delete(retry.record.id);
    this.vacate(retry);
  }

  /** Frees the slot of a record that is still held. */
  vacate(retry: PendingRetry): void {
    if (retry.bytes === undefined) return;
    this.slots--;
    this.bytes -= retry.bytes;
    retry.bytes = undefined;
    this.admitLine();
  }

  /** The limits guard this process's memory, so they need not cost a retry its delay when the process is ending. */
  liftLimits(): void {
    this.limits = { maxPending: Infinity, maxPendingBytes: Infinity };
    this.admitLine();
  }

  private admitLine(): void {
    while (!this.isFull && !this.line.isEmpty()) {
      const { retry, parked } = this.line.shift() as Parking;
      this.park(retry, undefined, parked);
    }
  }

  private admit(retry: PendingRetry): void {
    this.byId.set(retry.record.id, retry);
    this.slots++;
    this.bytes += retry.bytes = sizeOf(retry.record);
  }

  private write(retry: PendingRetry, parked?: () => void): void {
    const { record } = retry;
    this.writes.push({
      key: record.id,
      handler: record.handler,
      purpose: 'park a retry, so its message stays unacknowledged',
      attempt: () => (retry.isCleared || !this.holds(record.id) ? undefined : this.store.park(record)),
      succeeded: parked,
    });
  }
}

export function sizeOf({ body, topic, properties }: Pick<RetryRecord, 'body' | 'topic' | 'properties'>): number {
  let size = body.length + topic.length + (properties.correlationData?.length ?? 0);
  for (const [key, value] of Object.entries(properties.userProperties ?? {})) size += key.length + String(value).length;
  return size;
}
