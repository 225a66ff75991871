import { randomUUID } from 'node:crypto';
import { ClockScope, finishesWithin, sleep } from '../core/clock.js';
import type { WaitingRetry } from '../core/driver.js';
import { formatDuration } from '../core/duration.js';
import { ConfigurationError, describeError, OutcomesError } from '../core/errors.js';
import { CALL_TIMEOUT, type Database, type DatabaseContext, type Key, type Row } from './database.js';
import { queueOf, safeName } from './names.js';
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
const COUNT_SHARE = 50;
/** The least time between claims that come back short, so that a steady trickle is claimed in batches. */
const CLAIM_GAP = 10;
const LEAVING_TIME = 1000;

type View = { -readonly [Field in keyof QueueState]: QueueState[Field] };

/** A store on a database: it keeps this process's leases alive, and its view of the queues fresh. */
export class DatabaseStore implements Store {
  readonly isShared = true;
  readonly bytesInMemory = 0;
  private context!: StoreContext & { clock: ClockScope };
  private database!: Database;
  private life = '';
  private readonly views = new Map<string, View>();
  private readonly leased = new Map<string, Key>();
  private readonly failures = new Map<string, string>();
  private readonly rounds = new Set<Promise<void>>();
  private failedAt = -Infinity;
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
    this.database = this.connect({ ...this.context, guard: (call) => this.guard(call) });
    this.life = `${safeName(member?.replica ?? '')}~${randomUUID()}`;
    let identity: string | undefined;
    try {
      await this.database.prepare();
      if (!member) return;
      identity = await this.database.identify(member.identity);
      if (identity === member.identity) await Promise.all([this.beat(), this.survey()]);
    } catch (cause) {
      const text = `The ${this.name} retry store does not work: ${describeError(cause)}`;
      throw new OutcomesError('STORE_FAILED', text, { cause });
    }
    if (identity !== member.identity) {
      throw new ConfigurationError(
        `The ${this.name} retry store keeps '${prefix}' for ${identity}, so ${member.identity} would run that ` +
          `service's retries. Give it a table, a database or a key prefix of its own.`,
      );
    }
    if (this.phase === 'closed') return;
    this.phase = 'open';
    const { lease, poll, silence } = this.timing;
    void this.repeat('be reached', poll, () => this.survey());
    void this.repeat('be written to', silence / 3, () => this.beat());
    void this.repeat('count its records', poll, () => this.count(), COUNT_SHARE);
    void this.repeat('extend its leases', lease / 3, () => this.extend([...this.leased.values()], lease));
  }

  start(): void {
    const { database } = this;
    if (database.migrate) void this.repeat('take in older records', this.timing.poll, async () => database.migrate?.());
  }

  queues(): ReadonlyMap<string, QueueState> {
    return this.views;
  }

  peek(): WaitingRetry[] {
    return [];
  }

  async write({ put = [], hold = [], shelve = [], remove = [], unshelve = [] }: Changes): Promise<void> {
    const { clock } = this.context;
    const now = clock.now();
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
      const view = this.viewOf(queue);
      view[isHeld ? 'held' : 'waiting']++;
      if (isHeld) this.leased.set(id, { id, queue });
      else view.dueAt = Math.min(view.dueAt, writtenAt + dueIn);
    }
    for (const { id, queue } of keys) if (this.leased.delete(id)) this.shift(queue, { held: -1 });
  }

  async claim({ queue, dueBy, count }: ClaimRequest): Promise<RetryRecord[]> {
    const { clock, report } = this.context;
    const { dueAt } = this.viewOf(queue);
    const within = dueBy - clock.elapsed();
    // From here on a write or a survey may lower it again.
    this.viewOf(queue).dueAt = Infinity;
    const { entries, nextIn } = await this.database.claim(queue, within, count, this.timing.lease).catch((error) => {
      this.lower(queue, dueAt);
      throw error;
    });
    this.lower(queue, clock.elapsed() + (nextIn > 0 || entries.length === 0 ? Math.max(nextIn, CLAIM_GAP) : nextIn));
    // A lease of this process's own may have lapsed, as when the server was away.
    const fresh = entries.filter(({ id }) => !this.leased.has(id));
    const records = readEntries(fresh, decodeRetry, report);
    if (records.length < fresh.length) this.unreadableAt = clock.elapsed();
    for (const { id } of records) this.leased.set(id, { id, queue });
    this.shift(queue, { waiting: -records.length, held: records.length });
    return records;
  }

  async release(records: readonly RetryRecord[]): Promise<void> {
    const keys = records.map(keyOf);
    for (const { id, queue } of keys) if (this.leased.delete(id)) this.shift(queue, { waiting: 1, held: -1 });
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

  async isKnown(): Promise<boolean> {
    return (await this.database.identify()) !== undefined;
  }

  async handOver(): Promise<void> {}

  problem(): string | undefined {
    const [failure] = this.failures.values();
    if (failure !== undefined || this.phase !== 'open') return failure;
    const isRecent = this.context.clock.elapsed() - this.unreadableAt < 2 * this.timing.lease;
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
    const queues = await this.database.survey();
    const now = this.context.clock.elapsed();
    for (const [queue, dueIn] of queues) this.lower(queue, now + dueIn);
    this.context.member?.changed();
  }

  private async count(): Promise<void> {
    const counts = await this.database.count();
    for (const queue of new Set([...this.views.keys(), ...counts.keys()])) {
      const view = Object.assign(this.viewOf(queue), counts.get(queue) ?? { waiting: 0, held: 0 });
      if (!counts.has(queue) && view.dueAt === Infinity) this.views.delete(queue);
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
    if (this.phase !== 'open' || (await this.isKnown())) return;
    const text = `${this.name} has lost the retry store's data, with the retries and dead letters in it. Turn on its persistence.`;
    report(new OutcomesError('STORE_LOST', text));
    await this.database.identify(member.identity);
  }

  private async extend(keys: readonly Key[], lease: number): Promise<void> {
    for (const page of inPages(keys)) await this.database.extend(page, lease);
  }

  /** `task` completes "the retry store could not ...". With a `share`, slow work is done less often. */
  private async repeat(task: string, interval: number, work: () => Promise<void>, share = 0): Promise<void> {
    const { clock, report } = this.context;
    while (this.phase === 'open') {
      const beganAt = clock.elapsed();
      try {
        await (share > 0 ? work() : this.track(work()));
        this.failures.delete(task);
        await sleep(clock, Math.max(interval, share * (clock.elapsed() - beganAt)));
      } catch (cause) {
        const text = `The retry store could not ${task}: ${describeError(cause)}`;
        this.failures.set(task, text);
        this.failedAt = clock.elapsed();
        report(new OutcomesError('STORE_FAILED', text, { cause }));
        await sleep(clock, this.timing.poll);
      }
    }
  }

  private track(round: Promise<void>): Promise<void> {
    this.rounds.add(round);
    return round.finally(() => this.rounds.delete(round));
  }

  /** While its server is away, a client can queue a call for ever. Its errors carry the arguments, and so payloads. */
  private async guard<Reply>(call: Promise<Reply>): Promise<Reply> {
    const quiet = call.catch((error: unknown) => Promise.reject(new Error(describeError(error))));
    if (await finishesWithin(this.context.clock, CALL_TIMEOUT, quiet)) return quiet;
    throw new Error(`${this.name} did not answer in ${formatDuration(CALL_TIMEOUT)}`);
  }

  private viewOf(queue: string): View {
    const view = this.views.get(queue) ?? { waiting: 0, held: 0, dueAt: Infinity };
    this.views.set(queue, view);
    return view;
  }

  private lower(queue: string, dueAt: number): void {
    const view = this.viewOf(queue);
    view.dueAt = Math.min(view.dueAt, dueAt);
  }

  /** Keeps the counts about right until the next count. */
  private shift(queue: string, { waiting = 0, held = 0 }): void {
    const view = this.viewOf(queue);
    view.waiting = Math.max(view.waiting + waiting, 0);
    view.held = Math.max(view.held + held, 0);
  }
}

function keyOf(record: RetryRecord): Key {
  return { id: record.id, queue: queueOf(record) };
}
