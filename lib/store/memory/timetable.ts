import { Heap } from 'heap-js';
import { type Clock, toElapsed, toEpoch } from '../../core/clock.js';
import type { WaitingRetry } from '../../core/driver.js';
import { queueOf } from '../names.js';
import { decodeRetry } from '../record-format.js';
import type { RetryRecord } from '../record.js';
import { type ClaimRequest, PAGE, type QueueState } from '../store.js';

/** What a timetable needs to know of a record beside its bytes. */
export type Listing = Pick<RetryRecord, 'id' | 'handler' | 'replica' | 'attempts' | 'dueAt'>;

interface Row {
  readonly queue: Queue;
  /** Encoded, which keeps most of it off the heap. */
  readonly bytes: Buffer;
  readonly attempts: number;
  dueAt: number;
  order: number;
  state: 'waiting' | 'held' | 'removed';
}

class Queue implements QueueState {
  waiting = 0;
  held = 0;
  /** A row that was removed while it waited stays until it comes first. */
  readonly rows = new Heap<Row>((a, b) => a.dueAt - b.dueAt || a.order - b.order);

  constructor(readonly handler: string) {}

  get dueAt(): number {
    while (this.rows.peek()?.state === 'removed') this.rows.pop();
    return this.rows.peek()?.dueAt ?? Infinity;
  }
}

/** Records in this process's memory, by queue and due time. */
export class Timetable {
  readonly queues = new Map<string, Queue>();
  bytes = 0;
  private readonly rows = new Map<string, Row>();
  private order = 0;
  private offset = NaN;
  private hasReadOffset = false;

  constructor(private readonly clock: Clock) {}

  get size(): number {
    return this.rows.size;
  }

  isWaiting(id: string): boolean {
    return this.rows.get(id)?.state === 'waiting';
  }

  bytesOf(id: string): Buffer | undefined {
    return this.rows.get(id)?.bytes;
  }

  ids(): string[] {
    return [...this.rows.keys()];
  }

  /** `encoded` is the record's. One that is there already stays as it is. */
  add(record: Listing, encoded: Buffer, state: 'waiting' | 'held' = 'waiting'): void {
    if (this.rows.has(record.id)) return;
    const name = queueOf(record);
    const queue = this.queues.get(name) ?? new Queue(record.handler);
    this.queues.set(name, queue);
    // A small Buffer is a slice of a pool, all of which it would keep alive.
    const bytes = Buffer.allocUnsafeSlow(encoded.length);
    encoded.copy(bytes);
    const row = { queue, bytes, attempts: record.attempts, dueAt: this.timeOf(record), order: this.order++, state };
    this.rows.set(record.id, row);
    this.bytes += bytes.length;
    queue[state]++;
    if (state === 'waiting') queue.rows.push(row);
  }

  remove(id: string): void {
    const row = this.rows.get(id);
    if (!row) return;
    this.rows.delete(id);
    this.bytes -= row.bytes.length;
    row.queue[row.state as 'waiting' | 'held']--;
    row.state = 'removed';
  }

  claim({ queue: name, dueBy, count }: ClaimRequest): RetryRecord[] {
    const queue = this.queues.get(name);
    const records: RetryRecord[] = [];
    for (let bytes = 0; queue && queue.dueAt <= dueBy && records.length < count && bytes < PAGE.bytes;) {
      const row = queue.rows.pop() as Row;
      row.state = 'held';
      queue.waiting--;
      queue.held++;
      bytes += row.bytes.length;
      records.push(decodeRetry(row.bytes));
    }
    return records;
  }

  release(id: string): void {
    const row = this.rows.get(id);
    if (row?.state !== 'held') return;
    Object.assign(row, { state: 'waiting', dueAt: this.clock.elapsed(), order: this.order++ });
    row.queue.held--;
    row.queue.waiting++;
    row.queue.rows.push(row);
  }

  peek(): WaitingRetry[] {
    return [...this.rows.values()]
      .filter(({ state }) => state === 'waiting')
      .map(({ queue, attempts, dueAt }) => ({
        handler: queue.handler,
        attempt: attempts + 1,
        dueAt: toEpoch(this.clock, dueAt),
      }));
  }

  /**
   * The difference between the two scales varies from one reading to the next, which would shuffle close records. So it
   * is taken over only where it has really moved, and never among records that are added together.
   */
  private timeOf({ dueAt }: Listing): number {
    if (!this.hasReadOffset) {
      const offset = toElapsed(this.clock, 0);
      if (!(Math.abs(offset - this.offset) < 2)) this.offset = offset;
      this.hasReadOffset = true;
      void Promise.resolve().then(() => (this.hasReadOffset = false));
    }
    return dueAt + this.offset;
  }
}
