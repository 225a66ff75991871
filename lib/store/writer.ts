import Denque from 'denque';
import { Alarm } from '../core/clock.js';
import { formatDuration } from '../core/duration.js';
import { describeError, OutcomesError } from '../core/errors.js';
import { retryDelay } from '../core/retry-delay.js';
import { Waiters } from '../core/waiters.js';
import { sizeOf } from './record.js';
import { type Changes, PAGE, SLOW, type Store, type StoreContext } from './store.js';

/**
 * A database gets one batch while it answers another, as each takes a connection of a pool. A broker gets many small ones:
 * under Nagle's algorithm it holds its confirmations back for 40 ms whenever we stop sending.
 */
const AT_ONCE = { batchesIfShared: 2, writes: 2 * PAGE.count };
/** About what a write and the message behind it take beside the record. */
const WRITE_OVERHEAD = 1200;
const KINDS = ['put', 'hold', 'shelve', 'remove', 'unshelve'] as const;

/** Changes that are made together, from when they are asked for until the store has confirmed them. */
export class Write {
  state: 'queued' | 'sent' | 'over' = 'queued';
  /** Whether the store may have it, if only from a call that failed. */
  wasSent = false;
  queuedAt = 0;
  /** Set by one who no longer wants it. */
  onWithdrawn: (() => void) | undefined = undefined;
  readonly size: number = 0;

  /** `ended` is called once, and told whether the store has confirmed it. */
  constructor(
    readonly handler: string,
    readonly changes: Changes,
    readonly ended: (isConfirmed: boolean) => void,
  ) {
    const { put = [], hold = [], shelve = [] } = changes;
    for (const message of [...put, ...hold, ...shelve]) this.size += sizeOf(message);
  }

  get weight(): number {
    return this.size + WRITE_OVERHEAD;
  }

  /** Whether it adds a record and removes none. */
  get isGrowth(): boolean {
    const { put, hold, remove } = this.changes;
    return (put ?? hold) !== undefined && remove === undefined;
  }

  get purpose(): string {
    const { put, hold, shelve } = this.changes;
    if (put ?? hold) return 'park a retry, so its message stays unacknowledged';
    return shelve ? 'shelve a dead letter, so its message stays unacknowledged' : 'clear a finished record';
  }
}

interface Lane {
  readonly line: Denque<Write>;
  readonly sent: Set<Write[]>;
  failures: number;
  failure: string | undefined;
  notBefore: number;
}

const newLane = (): Lane => ({ line: new Denque(), sent: new Set(), failures: 0, failure: undefined, notBefore: 0 });

/** Sends writes to the store in batches, and repeats them until they succeed. */
export class Writer {
  /** How many were given up at shutdown. */
  givenUp = 0;
  /** A full store refuses what adds, and that must not hold up what would empty it. */
  private readonly lanes = { adding: newLane(), replacing: newLane(), removing: newLane() };
  private readonly alarm: Alarm;
  private readonly idle = new Waiters();
  private unfinished = 0;
  private isLastTry = false;

  constructor(
    private readonly store: Store,
    private readonly context: StoreContext,
  ) {
    this.alarm = new Alarm(context.clock, () => this.sendAll());
  }

  problem(): string | undefined {
    const lanes = Object.values(this.lanes);
    const failure = lanes.find((lane) => lane.failure)?.failure;
    const firsts = lanes.flatMap(({ line, sent }) => [line.peekFront(), ...[...sent].map(([first]) => first)]);
    const since = Math.min(...firsts.map((write) => write?.queuedAt ?? Infinity));
    if (failure !== undefined || this.context.clock.elapsed() - since < SLOW) return failure;
    return `the retry store is over ${formatDuration(SLOW)} behind, with ${this.unfinished} writes unconfirmed.`;
  }

  push(write: Write): void {
    write.queuedAt = this.context.clock.elapsed();
    this.unfinished++;
    const { adding, replacing, removing } = this.lanes;
    const lane = write.size === 0 ? removing : write.changes.remove ? replacing : adding;
    lane.line.push(write);
    this.alarm.ringBy(write.queuedAt);
  }

  /** Stops repeating a write that is not over, and calls back once it is, so that no later one can overtake it. */
  withdraw(write: Write, then: () => void): void {
    write.onWithdrawn = then;
    if (write.state === 'queued') this.end(write, false);
  }

  /** Resolves when nothing is unfinished. From now on a write that fails is given up. */
  flush(): Promise<void> {
    this.isLastTry = true;
    this.sendAll();
    return this.idle.wait(this.unfinished === 0);
  }

  private sendAll(): void {
    for (const lane of Object.values(this.lanes)) {
      if (!this.isLastTry && lane.notBefore > this.context.clock.elapsed()) this.alarm.ringBy(lane.notBefore);
      else while (this.hasRoom(lane) && !lane.line.isEmpty()) void this.send(lane, takeBatch(lane.line));
      if (lane.sent.size === 0 && lane.line.isEmpty()) lane.failure = undefined;
    }
  }

  private hasRoom({ sent }: Lane): boolean {
    if (this.store.isShared) return sent.size < AT_ONCE.batchesIfShared;
    let writes = 0;
    for (const batch of sent) writes += batch.length;
    return writes < AT_ONCE.writes;
  }

  private async send(lane: Lane, batch: Write[]): Promise<void> {
    if (batch.length === 0) return;
    lane.sent.add(batch);
    let isConfirmed = true;
    try {
      await this.store.write(merge(batch));
      lane.failures = 0;
      lane.failure = undefined;
    } catch (cause) {
      isConfirmed = false;
      const [{ handler, purpose }] = batch;
      const { clock, report } = this.context;
      lane.failure = `the retry store could not ${purpose}: ${describeError(cause)}`;
      // Batches that fail together count once.
      if (lane.notBefore <= clock.elapsed()) lane.notBefore = clock.elapsed() + retryDelay(clock, lane.failures++);
      report(new OutcomesError('STORE_FAILED', lane.failure, { handler, cause }));
    }
    lane.sent.delete(batch);
    for (const write of isConfirmed ? batch : batch.toReversed()) this.returned(lane, write, isConfirmed);
    this.sendAll();
  }

  private returned(lane: Lane, write: Write, isConfirmed: boolean): void {
    const { onWithdrawn } = write;
    if (!isConfirmed && !onWithdrawn && !this.isLastTry) {
      write.state = 'queued';
      return void lane.line.unshift(write);
    }
    if (!isConfirmed && !onWithdrawn) this.givenUp++;
    this.end(write, isConfirmed);
  }

  private end(write: Write, isConfirmed: boolean): void {
    write.state = 'over';
    write.onWithdrawn?.();
    write.ended(isConfirmed);
    if (--this.unfinished === 0) this.idle.wake();
  }
}

function takeBatch(line: Denque<Write>): Write[] {
  const batch: Write[] = [];
  for (let bytes = 0, write; batch.length < PAGE.count && bytes < PAGE.bytes && (write = line.shift());) {
    if (write.state === 'over') continue;
    write.state = 'sent';
    write.wasSent = true;
    bytes += write.size;
    batch.push(write);
  }
  return batch;
}

function merge(batch: readonly Write[]): Changes {
  return Object.fromEntries(KINDS.map((kind) => [kind, batch.flatMap<unknown>(({ changes }) => changes[kind] ?? [])]));
}
