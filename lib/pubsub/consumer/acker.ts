import { sleep, type Timer } from '../../core/clock.js';
import { describeError } from '../../core/errors.js';
import { retryDelay } from '../../core/retry-delay.js';
import type { ApiError } from '../api.js';
import { LIMITS } from '../client/limits.js';
import { isTransient } from '../client/status.js';
import type { SubscriptionContext } from './context.js';

const ACK_LINGER = 50;
const MAX_IDS = 2500;
/** Room for the subscription's name and the deadline. */
const REQUEST_OVERHEAD = 1024;
const ID_FRAMING = 3;
/** About a minute in all. */
const MAX_RETRIES = 17;

/** Splits `items` into runs whose ack ids, which are ASCII, each fit one request. */
export function splitIntoRequests<Item>(items: readonly Item[], ackIdOf: (item: Item) => string): Item[][] {
  const requests: Item[][] = [];
  let start = 0;
  let bytes = REQUEST_OVERHEAD;
  for (let index = 0; index < items.length; index++) {
    const size = ackIdOf(items[index]).length + ID_FRAMING;
    if (index > start && (index - start === MAX_IDS || bytes + size > LIMITS.ackRequestBytes)) {
      requests.push(items.slice(start, index));
      start = index;
      bytes = REQUEST_OVERHEAD;
    }
    bytes += size;
  }
  if (start < items.length) requests.push(items.slice(start));
  return requests;
}

/** What a failed call means for one of its ids. An exactly-once subscription lists those that failed. */
export function resultFor(error: ApiError, ackId: string): 'done' | 'transient' | 'permanent' {
  const failures = error.ackIdFailures;
  const failure = failures?.[ackId];
  if (failure !== undefined) return failure.startsWith('TRANSIENT') ? 'transient' : 'permanent';
  if (isTransient(error)) return 'transient';
  return failures ? 'done' : 'permanent';
}

/** Sends the last word on each delivery, an ack or a final deadline, in batches and with retries. */
export class Acker {
  /** This many acks leave without lingering, as the service waits for them before it sends more. */
  batchSize = MAX_IDS;

  private acks: string[] = [];
  private readonly deadlines = new Map<number, string[]>();
  private readonly calls = new Set<Promise<void>>();
  private timer: Timer | undefined;
  private isHurried = false;

  constructor(private readonly context: SubscriptionContext) {}

  ack(ackId: string): void {
    if (this.acks.push(ackId) >= this.batchSize) this.hurry();
    else this.timer ??= this.context.clock.linger(ACK_LINGER, () => this.flush());
  }

  /** The message comes back after `seconds`; 0 is a nack. */
  handBack(ackId: string, seconds: number): void {
    const ids = this.deadlines.get(seconds);
    if (ids) ids.push(ackId);
    else this.deadlines.set(seconds, [ackId]);
    this.hurry();
  }

  /** Makes `drain` wait for work that may end in a settlement. It must not reject. */
  track(work: Promise<void>): void {
    this.calls.add(work);
    void work.then(() => this.calls.delete(work));
  }

  async drain(): Promise<void> {
    for (this.flush(); this.calls.size > 0; this.flush()) await Promise.all(this.calls);
  }

  /** Sends what waits at the end of this turn. */
  hurry(): void {
    if (this.isHurried) return;
    this.isHurried = true;
    this.timer?.cancel();
    this.timer = this.context.clock.linger(0, () => this.flush());
  }

  private flush(): void {
    const { api, path } = this.context;
    const { acks } = this;
    this.timer?.cancel();
    this.timer = undefined;
    this.isHurried = false;
    this.acks = [];
    this.send(acks, 'acknowledged, and may come again', (ids) => api.acknowledge(path, ids));
    for (const [seconds, ackIds] of this.deadlines) {
      this.send(ackIds, 'handed back, and return when their leases end', (ids) =>
        api.modifyAckDeadline(path, ids, seconds),
      );
    }
    this.deadlines.clear();
  }

  private send(ackIds: string[], effect: string, call: (ids: string[]) => Promise<void>): void {
    for (const ids of splitIntoRequests(ackIds, String)) this.track(this.persist(ids, effect, call));
  }

  private async persist(ackIds: string[], effect: string, call: (ids: string[]) => Promise<void>): Promise<void> {
    for (let ids = ackIds, round = 0; ; round++) {
      try {
        return await call(ids);
      } catch (error) {
        const failed = ids.filter((id) => resultFor(error as ApiError, id) !== 'done');
        const mayRetry = round < MAX_RETRIES;
        ids = failed.filter((id) => mayRetry && resultFor(error as ApiError, id) === 'transient');
        if (failed.length > ids.length) {
          const text = `${failed.length - ids.length} of its messages could not be ${effect}: ${describeError(error)}`;
          this.context.report('SETTLEMENT_FAILED', text, error);
        }
      }
      if (ids.length === 0) return;
      await sleep(this.context.clock, retryDelay(this.context.clock, round));
    }
  }
}
