import { Alarm } from '../core/clock.js';
import { describeError, OutcomesError } from '../core/errors.js';
import { retryDelay } from '../core/retry-delay.js';
import { Waiters } from '../core/waiters.js';
import { type RetryRecord, sizeOf } from './record.js';
import { PAGE, type Store, type StoreContext } from './store.js';

/** Enough to keep a handler busy through a round trip to the store, and few enough to leave other replicas a share. */
const ROOM = { perSlot: 4, least: 100, bytes: 64 * 1024 * 1024 };

interface Queue {
  readonly name: string;
  readonly room: number;
  claimed: number;
  bytes: number;
  isClaiming: boolean;
  /** Records that are due up to this time are claimed now. */
  earlyUpTo: number | undefined;
  failures: number;
  notBefore: number;
}

/** A record that has been claimed. It takes up room in its queue until `free` is called, once. */
export interface Due {
  readonly record: RetryRecord;
  /** Whether `claimEarly` may have brought it before its time. */
  readonly isEarly: boolean;
  readonly free: () => void;
}

/** Claims the records of the queues that this process serves, as they fall due and as there is room for them. */
export class Claimer {
  failure: string | undefined;
  private readonly served = new Map<string, Queue>();
  private readonly alarm: Alarm;
  private readonly idle = new Waiters();
  private calls = 0;
  private isRunning = false;

  constructor(
    private readonly store: Store,
    private readonly context: StoreContext,
    private readonly take: (due: Due) => void,
  ) {
    this.alarm = new Alarm(context.clock, () => this.review());
  }

  serve(name: string, concurrency: number): void {
    const room = Math.max(ROOM.perSlot * concurrency, ROOM.least);
    const counts = { claimed: 0, bytes: 0, failures: 0, notBefore: 0 };
    this.served.set(name, { name, room, isClaiming: false, earlyUpTo: undefined, ...counts });
    this.wake();
  }

  serves(name: string): boolean {
    return this.served.has(name);
  }

  claimEarly(name: string, ms: number): void {
    (this.served.get(name) as Queue).earlyUpTo = this.context.clock.elapsed() + ms;
    this.wake();
  }

  start(): void {
    this.isRunning = true;
    this.wake();
  }

  /** Resolves when no claim is on its way. What such a claim brings is not taken. */
  stop(): Promise<void> {
    this.isRunning = false;
    return this.idle.wait(this.calls === 0);
  }

  wake(): void {
    this.alarm.ringIn(0);
  }

  private review(): void {
    const now = this.context.clock.elapsed();
    for (const queue of this.isRunning ? this.served.values() : []) {
      if (queue.isClaiming || queue.claimed >= queue.room || queue.bytes >= ROOM.bytes) continue;
      const dueAt = this.store.queues().get(queue.name)?.dueAt ?? Infinity;
      if (dueAt > (queue.earlyUpTo ?? Infinity)) queue.earlyUpTo = undefined;
      const claimAt = Math.max(queue.earlyUpTo === undefined ? dueAt : now, queue.notBefore);
      if (claimAt <= now) void this.claim(queue, queue.earlyUpTo ?? now);
      else this.alarm.ringBy(claimAt);
    }
  }

  private async claim(queue: Queue, dueBy: number): Promise<void> {
    const { clock, report } = this.context;
    const isEarly = queue.earlyUpTo !== undefined;
    const count = Math.min(queue.room - queue.claimed, PAGE.count);
    let records: RetryRecord[] = [];
    queue.isClaiming = true;
    this.calls++;
    try {
      records = await this.store.claim({ queue: queue.name, dueBy, count });
      if (records.length === 0 && queue.earlyUpTo === dueBy) queue.earlyUpTo = undefined;
      queue.failures = 0;
      this.failure = undefined;
    } catch (cause) {
      this.failure = `The retry store could not give the retries that are due: ${describeError(cause)}`;
      queue.notBefore = clock.elapsed() + retryDelay(clock, queue.failures++);
      report(new OutcomesError('STORE_FAILED', this.failure, { cause }));
    }
    queue.isClaiming = false;
    if (--this.calls === 0) this.idle.wake();
    for (const record of this.isRunning ? records : [])
      this.take({ record, isEarly, free: this.occupy(queue, record) });
    this.wake();
  }

  private occupy(queue: Queue, record: RetryRecord): () => void {
    const bytes = sizeOf(record);
    queue.claimed++;
    queue.bytes += bytes;
    return () => {
      queue.claimed--;
      queue.bytes -= bytes;
      this.wake();
    };
  }
}
