import { randomUUID } from 'node:crypto';
import { ClockScope, finishesWithin, sleep } from '../core/clock.js';
import type { WaitingRetry } from '../core/driver.js';
import { describeError, OutcomesError } from '../core/errors.js';
import { CallGuard } from './call-guard.js';
import { type Database, type DatabaseContext, type Key, type Row } from './database.js';
import { isSameService, queueOf, safeName } from './names.js';
import { QueueViews } from './queue-views.js';
import {
  decodeLetter,
  decodeRetry,
  decodeSummary,
  encodeRecord,
  encodeSummary,
  readEntries,
  readEntry,
} from './record-format.js';
import { type LetterSummary, ORDER_STEP, type RetryRecord, type ShelvedLetter } from './record.js';
import {
  type Changes,
  type ClaimRequest,
  inPages,
  type ListedRecord,
  type QueueState,
  SLOW,
  type Store,
  type StoreContext,
} from './store.js';

export interface Timing {
  readonly lease: number;
  readonly poll: number;
  /** A process that has not shown for this long is dead. Under Pub/Sub's shortest lease, which brings its messages back. */
  readonly silence: number;
}

const TIMING: Timing = { lease: 30_000, poll: 1000, silence: 6000 };
/** Counting grows with the records, and may use one part in this many of the time. */
const COUNT = { share: 50, longestGap: 60_000 };
/** The least time between claims that come back short, so that a steady trickle is claimed in batches. */
const CLAIM_GAP = 10;
const LEAVING_TIME = 1000;

/** A store on a database: it keeps this process's leases alive, and its view of the queues fresh. */
export class DatabaseStore implements Store {
  readonly isShared = true;
  readonly bytesInMemory = 0;
  private context!: StoreContext & { clock: ClockScope };
  private database!: Database;
  private guard!: CallGuard;
  private life = '';
  private readonly views = new QueueViews();
  private readonly leased = new Map<string, Key>();
  private readonly failures = new Map<string, string>();
  private readonly rounds = new Set<Promise<void>>();
  private failedAt = -Infinity;
  private surveyedAt = 0;
  private unreadableAt = -Infinity;
  private phase: 'new' | 'open' | 'closed' = 'new';

  constructor(
    private readonly name: string,
    private readonly connect: (context: DatabaseContext) => Database,
    private readonly timing = TIMING,
  ) {}

  async open(context: StoreContext): Promise<void> {
    const { prefix, member } = context;
    this.context = { ...context, clock: new ClockScope(context.clock) };
    this.guard = new CallGuard(this.name, this.context.clock);
    this.database = this.connect({ ...this.context, guard: this.guard });
    this.life = `${safeName(member?.replica ?? '')}~${randomUUID()}`;
    try {
      await this.database.prepare();
      if (!member) return;
      const known = (await this.database.identity()) ?? member.identity;
      if (!isSameService(known, member.identity)) {
        throw new Error(
          `it keeps '${prefix}' for ${known}, so ${member.identity} would run that service's retries. ` +
            `Give it a table, a database or a key prefix of its own.`,
        );
      }
      await Promise.all([this.database.setIdentity(member.identity), this.beat(), this.survey()]);
    } catch (cause) {
      const text = `The ${this.name} retry store does not work: ${describeError(cause)}`;
      throw new OutcomesError('STORE_FAILED', text, { cause });
    }
    if (this.phase === 'closed') return;
    this.phase = 'open';
    const { lease, poll, silence } = this.timing;
    void this.repeat('be reached', poll, () => this.survey());
    void this.repeat('be written to', silence / 3, () => this.beat());
    void this.keepCounting();
    void this.repeat('extend its leases', lease / 3, () => this.extend([...this.leased.values()], lease));
  }

  start(): void {
    const { database } = this;
    if (database.migrate) void this.repeat('be read', this.timing.poll, async () => database.migrate?.());
  }

  queues(): ReadonlyMap<string, QueueState> {
    return this.views.all;
  }

  peek(): WaitingRetry[] {
    return [];
  }

  async write({ put = [], hold = [], shelve = [], remove = [], unshelve = [] }: Changes): Promise<void> {
    const { clock } = this.context;
    const now = clock.now();
    this.guard.refuseIfSilent();
    const rowOf = (record: RetryRecord, dueIn: number, isHeld: boolean): Row => {
      return { id: record.id, queue: queueOf(record), bytes: encodeRecord(record), dueIn, isHeld };
    };
    const rows = [
      ...put.map((record, index) => rowOf(record, Math.max(record.dueAt - now, 0) + index * ORDER_STEP, false)),
      ...hold.map((record) => rowOf(record, this.timing.lease, true)),
    ];
    const letters = shelve.map((each) => ({ id: each.id, bytes: encodeRecord(each), summary: encodeSummary(each) }));
    const keys = remove.map(keyOf);
    await this.database.write({ put: rows, shelve: letters, remove: keys, unshelve });
    const writtenAt = clock.elapsed();
    for (const { id, queue, dueIn, isHeld } of rows) {
      this.views.shift(queue, isHeld ? { held: 1 } : { waiting: 1 });
      if (isHeld) this.leased.set(id, { id, queue });
      else this.views.dueBy(queue, writtenAt + dueIn);
    }
    for (const { id, queue } of keys) if (this.leased.delete(id)) this.views.shift(queue, { held: -1 });
  }

  async claim({ queue, dueBy, count }: ClaimRequest): Promise<RetryRecord[]> {
    const { clock, report } = this.context;
    this.guard.refuseIfSilent();
    const within = dueBy - clock.elapsed();
    const dueAt = this.views.forgetDueTime(queue);
    const { entries, nextIn } = await this.database.claim(queue, within, count, this.timing.lease).catch((error) => {
      this.views.dueBy(queue, dueAt);
      throw error;
    });
    this.views.dueBy(
      queue,
      clock.elapsed() + (nextIn > 0 || entries.length === 0 ? Math.max(nextIn, CLAIM_GAP) : nextIn),
    );
    // A lease of this process's own may have lapsed, as when the server was away.
    const fresh = entries.filter(({ id }) => !this.leased.has(id));
    const records = readEntries(fresh, decodeRetry, report);
    if (records.length < fresh.length) this.unreadableAt = clock.elapsed();
    for (const { id } of records) this.leased.set(id, { id, queue });
    this.views.shift(queue, { waiting: -records.length, held: records.length });
    return records;
  }

  async release(records: readonly RetryRecord[]): Promise<void> {
    const keys = records.map(keyOf);
    for (const { id, queue } of keys) if (this.leased.delete(id)) this.views.shift(queue, { waiting: 1, held: -1 });
    await this.extend(keys, 0);
  }

  async *list(): AsyncIterable<ListedRecord[]> {
    for await (const page of this.database.list()) {
      yield page.flatMap((entry) => {
        const record = readEntry(entry, decodeRetry, this.context.report);
        return record ? [{ record, isHeld: entry.isHeld }] : [];
      });
    }
  }

  async *letters(): AsyncIterable<LetterSummary[]> {
    for await (const page of this.database.summaries()) yield readEntries(page, decodeSummary, this.context.report);
  }

  async readLetters(ids: readonly string[]): Promise<ShelvedLetter[]> {
    return readEntries(await this.database.readLetters(ids), decodeLetter, this.context.report);
  }

  async note(text: string): Promise<void> {
    if (this.phase === 'open') await this.track(this.beat(text));
  }

  forgetNotes(ids: readonly string[]): Promise<void> {
    return this.database.endLives(ids);
  }

  identity(): Promise<string | undefined> {
    return this.database.identity();
  }

  async handOver(): Promise<void> {}

  problem(): string | undefined {
    const [failure] = this.failures.values();
    if (failure !== undefined || this.phase !== 'open') return failure;
    const now = this.context.clock.elapsed();
    if (now - this.surveyedAt > SLOW) return `The retry store has had no answer from ${this.name} for some seconds.`;
    const isRecent = now - this.unreadableAt < 2 * this.timing.lease;
    return isRecent ? 'The retry store has overdue records that this release cannot read.' : undefined;
  }

  async close(): Promise<void> {
    const { phase, context } = this;
    this.phase = 'closed';
    if (phase === 'closed' || !context) return;
    const leave = async (): Promise<void> => {
      // A beat or an extension that came later would undo these.
      await Promise.allSettled(this.rounds);
      await Promise.allSettled([this.extend([...this.leased.values()], 0), this.database.endLives([this.life])]);
    };
    if (context.member) await finishesWithin(context.clock, LEAVING_TIME, leave());
    this.database.close?.();
    context.clock.end();
  }

  private async survey(): Promise<void> {
    const { firstIn, counts } = await this.database.survey();
    const now = (this.surveyedAt = this.context.clock.elapsed());
    for (const [queue, dueIn] of firstIn) this.views.dueBy(queue, now + dueIn);
    if (counts) this.views.counted(counts);
    this.context.member?.changed();
  }

  /** It goes by the quicker of the last two counts, since one that was slow may only have waited for the server. */
  private async keepCounting(): Promise<void> {
    const { clock } = this.context;
    for (let before = 0; this.phase === 'open' && this.database.count;) {
      const beganAt = clock.elapsed();
      // An outage shows in the survey.
      const counts = await this.database.count().catch(() => undefined);
      if (counts) this.views.counted(counts);
      const took = clock.elapsed() - beganAt;
      await sleep(clock, Math.max(this.timing.poll, Math.min(COUNT.share * Math.min(took, before), COUNT.longestGap)));
      before = took;
    }
  }

  private async beat(note?: string): Promise<void> {
    const { clock, member, report } = this.context;
    const others = (await this.database.beat(this.life, note)).filter(({ id }) => id !== this.life);
    if (note !== undefined || !member) return;
    // While the server was away, nobody could show that they live.
    if (clock.elapsed() - this.failedAt < this.timing.silence) return;
    const isPredecessor = (id: string): boolean => !!member.replica && id.startsWith(`${safeName(member.replica)}~`);
    const dead = others.filter(({ id, silentFor }) => silentFor >= this.timing.silence || isPredecessor(id));
    member.crashed(new Map(dead.map(({ id, note: last }) => [id, last])));
    if (this.phase !== 'open' || (await this.identity()) !== undefined) return;
    const text = `${this.name} has lost the retry store's data, with the retries and dead letters in it. Check its persistence.`;
    report(new OutcomesError('STORE_LOST', text));
    await this.database.setIdentity(member.identity);
  }

  private async extend(keys: readonly Key[], lease: number): Promise<void> {
    for (const page of inPages(keys)) await this.database.extend(page, lease);
  }

  /** `task` completes "the retry store could not ...". */
  private async repeat(task: string, interval: number, work: () => Promise<void>): Promise<void> {
    const { clock, report } = this.context;
    while (this.phase === 'open') {
      try {
        await this.track(work());
        this.failures.delete(task);
      } catch (cause) {
        const text = `The retry store could not ${task}: ${describeError(cause)}`;
        this.failures.set(task, text);
        this.failedAt = clock.elapsed();
        report(new OutcomesError('STORE_FAILED', text, { cause }));
      }
      await sleep(clock, this.failures.has(task) ? this.timing.poll : interval);
    }
  }

  private track(round: Promise<void>): Promise<void> {
    this.rounds.add(round);
    return round.finally(() => this.rounds.delete(round));
  }
}

function keyOf(record: RetryRecord): Key {
  return { id: record.id, queue: queueOf(record) };
}
