import { Alarm, toElapsed } from '../core/clock.js';
import { describeError, OutcomesError } from '../core/errors.js';
import { safeText } from '../core/safe-text.js';
import { newId, type RetryRecord } from './record.js';
import type { Shelf } from './shelf.js';
import { PAGE, type Store, type StoreContext } from './store.js';

/** How long a handler may still take to turn up, in a rollout or through `subscribe`. */
export const HANDLER_GRACE = 60_000;
/** A rollback may yet bring the handler of a record that no other matches. */
const SHELVE_AFTER = 24 * 3_600_000;
/** After a long outage, the replica that starts first may be the one without it. */
const SHELVE_AFTER_START = 3_600_000;
/** Going through records that nobody takes may use one part in this many of the time. */
const PASS_SHARE = 20;
const PASS_GAP = 1000;

export interface Routing {
  serves(queue: string): boolean;
  /** The names of the handlers that would get this message now. */
  handlersFor(record: RetryRecord): readonly string[];
}

/** The record as one for each of `handlers`, for any replica. */
export function rerouted(record: RetryRecord, handlers: readonly string[], now: number): RetryRecord[] {
  const dueAt = Math.min(record.dueAt, now);
  return handlers.map((handler) => ({ ...record, id: newId(), handler, dueAt, replica: undefined }));
}

/** Looks after overdue records whose handler no replica seems to have. */
export class Orphans {
  private readonly alarm: Alarm;
  /** When each queue may next be gone through. */
  private readonly passes = new Map<string, number>();
  /** For each handler whose records were left, until when that finding holds. */
  private readonly stranded = new Map<string, number>();
  private startedAt = Infinity;

  constructor(
    private readonly store: Store,
    private readonly context: StoreContext,
    private readonly routing: Routing,
    private readonly shelf: Shelf,
    /** Called when records have been rerouted. */
    private readonly changed: () => void,
  ) {
    this.alarm = new Alarm(context.clock, () => this.review());
  }

  start(): void {
    this.startedAt = this.context.clock.elapsed();
    this.review();
  }

  stop(): void {
    this.startedAt = Infinity;
  }

  problem(): string | undefined {
    const now = this.context.clock.elapsed();
    const [handler] = [...this.stranded].find(([, until]) => until > now) ?? [];
    return handler === undefined ? undefined : strandedText(handler);
  }

  /** Returns when a record can be rerouted or shelved. One that is overdue and cannot be yet is reported as stranded. */
  consider(record: RetryRecord): number {
    const { clock, report } = this.context;
    const now = clock.elapsed();
    const dueAt = toElapsed(clock, record.dueAt);
    const overdueAt = Math.max(dueAt, this.startedAt) + HANDLER_GRACE;
    if (overdueAt > now || this.routing.handlersFor(record).length > 0) return overdueAt;
    const shelveAt = Math.max(dueAt + SHELVE_AFTER, this.startedAt + SHELVE_AFTER_START);
    if (shelveAt <= now && !this.shelf.isFull) return shelveAt;
    const { handler } = record;
    if ((this.stranded.get(handler) ?? 0) <= now) report(new OutcomesError('RECORD_STRANDED', strandedText(handler)));
    this.stranded.set(handler, now + 2 * HANDLER_GRACE);
    return Math.max(shelveAt, now + HANDLER_GRACE);
  }

  review(): void {
    const now = this.context.clock.elapsed();
    for (const [queue, { dueAt, held }] of this.store.queues()) {
      // One that some replica is working on has its handler, however far behind that is.
      if (held > 0 || this.routing.serves(queue)) continue;
      const passAt = Math.max(Math.max(dueAt, this.startedAt) + HANDLER_GRACE, this.passes.get(queue) ?? 0);
      if (passAt <= now) void this.pass(queue, now);
      else this.alarm.ringBy(passAt);
    }
  }

  private async pass(queue: string, beganAt: number): Promise<void> {
    const { clock, report } = this.context;
    const left = new Set<string>();
    let hasFailed = false;
    this.passes.set(queue, Infinity);
    try {
      while (this.startedAt !== Infinity && !this.routing.serves(queue)) {
        const records = await this.store.claim({ queue, dueBy: beganAt - HANDLER_GRACE, count: PAGE.count });
        if (records.length === 0) break;
        for (const { handler } of await this.resolve(records)) left.add(handler);
      }
    } catch (cause) {
      hasFailed = true;
      const text = `Retries that have no handler could not be rerouted yet: ${describeError(cause)}`;
      report(new OutcomesError('STORE_FAILED', text, { cause }));
    }
    const rest =
      left.size > 0 || hasFailed ? Math.max(HANDLER_GRACE, PASS_SHARE * (clock.elapsed() - beganAt)) : PASS_GAP;
    const nextAt = clock.elapsed() + rest;
    this.passes.set(queue, nextAt);
    for (const handler of left) this.stranded.set(handler, nextAt + HANDLER_GRACE);
    this.review();
  }

  /** Resolves to the records that had to be left. */
  private async resolve(records: readonly RetryRecord[]): Promise<RetryRecord[]> {
    const { clock, report } = this.context;
    const left = new Set(records);
    try {
      const remove = records.filter((record) => this.consider(record) <= clock.elapsed());
      const put = remove.flatMap((record) => rerouted(record, this.routing.handlersFor(record), clock.now()));
      const reason = 'no replica has had its handler for a day';
      const shelve = remove
        .filter((record) => this.routing.handlersFor(record).length === 0)
        .map((record) => this.shelf.letterOf(record, { reason, invalid: false }));
      if (remove.length > 0) await this.store.write({ put, shelve, remove });
      for (const record of remove) left.delete(record);
      for (const letter of shelve) {
        const text = `a waiting retry went to the shelf, as ${reason}.`;
        this.shelf.added(letter);
        report(new OutcomesError('RECORD_SHELVED', text, { handler: letter.handler }));
      }
    } finally {
      await this.store.release([...left]);
      this.changed();
    }
    return [...left];
  }
}

function strandedText(handler: string): string {
  return (
    `Retries of the handler '${safeText(handler)}' are overdue, and no handler has that name or matches their topic. ` +
    `Bring it back, or remove them with 'waiting purge'. They go to the shelf a day after their due time.`
  );
}
