import Denque from 'denque';
import { type Clock, ClockScope } from '../core/clock.js';
import type { Route, RouteState, WaitingRetry } from '../core/driver.js';
import { OutcomesError } from '../core/errors.js';
import { Claimer, type Due } from './claimer.js';
import { CrashWatch } from './crash-watch.js';
import { takeAlong } from './move.js';
import { queueOf } from './names.js';
import type { StoreLimits } from './options.js';
import { Orphans, type Routing } from './orphans.js';
import type { RetryRecord, ShelvedLetter } from './record.js';
import { Shelf } from './shelf.js';
import type { Changes, Store, StoreContext, StoreFactory } from './store.js';
import { Write, Writer } from './writer.js';

const DEFAULT_MAX_PENDING = { shared: 10_000_000, inMemory: 100_000 };
/** How often a dead letter tries again for room on a full shelf. */
export const FULL_SHELF_DELAY = 60_000;

export interface Service {
  readonly prefix: string;
  /** A prefix that it may have had before, whose records it takes along. */
  readonly formerPrefix?: string;
  readonly identity: string;
  readonly replica?: string;
  readonly limits: StoreLimits;
  readonly clock: Clock;
  report(error: OutcomesError): void;
  /** Hands a due record to its handler, after which its claim must be replaced, buried or cleared. */
  run(claim: Claim): void;
  handlersFor: Routing['handlersFor'];
  /** The bytes that unfinished writes hold have changed by this much. */
  loaded?(bytes: number): void;
}

/** The record that brings a message back if this process dies while it has that message. */
export interface Claim extends Pick<Due, 'record' | 'isEarly'> {
  /** The write that stores it, for one that was held and not claimed. */
  write?: Write;
  /** Gives up the room that it takes, the first time. */
  free?: () => void;
}

/** A service's side of its store: it takes retries and dead letters, and gives each retry back when it is due. */
export class Scheduler {
  readonly shelf: Shelf;
  readonly crashes: CrashWatch;
  private readonly store: Store;
  private readonly context: StoreContext & { clock: ClockScope };
  private readonly writer: Writer;
  private readonly claimer: Claimer;
  private readonly orphans: Orphans;
  /** New records that wait for room under the limits. */
  private readonly overflow = new Denque<Write>();
  private readonly storing = new Map<string, number>();
  /** What counts toward the limits beside what the store has. */
  private readonly extra = { count: 0, bytes: 0 };
  private limits: { maxPending: number; maxPendingBytes: number };
  private isClosed = false;

  constructor(
    private readonly newStore: StoreFactory,
    private readonly service: Service,
  ) {
    const { prefix, identity, replica, limits } = service;
    const store = (this.store = newStore());
    const { maxPending = DEFAULT_MAX_PENDING[store.isShared ? 'shared' : 'inMemory'] } = limits;
    this.limits = { maxPending, maxPendingBytes: (!store.isShared && limits.maxPendingBytes) || Infinity };
    const context = (this.context = {
      prefix,
      clock: new ClockScope(service.clock),
      report: (error: OutcomesError): void => (this.isClosed ? undefined : service.report(error)),
      member: {
        identity,
        replica,
        changed: () => this.changed(),
        crashed: (notes: ReadonlyMap<string, string>) => this.crashes.crashed(notes),
        serves: (record: RetryRecord) => this.claimer.serves(queueOf(record)),
        canHelpAt: (record: RetryRecord) => this.orphans.canHelpAt(record),
        isFull: (more: number) => this.isFull(more),
      },
    });
    this.writer = new Writer(store, context);
    this.claimer = new Claimer(store, context, (due) => service.run(due));
    this.crashes = new CrashWatch(store, context);
    this.shelf = new Shelf(store, context, limits.maxShelfBytes, ({ id, handler }) =>
      this.writer.push(this.newWrite(handler, { unshelve: [id] })),
    );
    const routing = { serves: (queue: string) => this.claimer.serves(queue), handlersFor: service.handlersFor };
    this.orphans = new Orphans(store, context, routing, this.shelf, () => this.claimer.wake());
  }

  get isShared(): boolean {
    return this.store.isShared;
  }

  /** Whether a record waits for room under the limits. */
  get isOverflowing(): boolean {
    return !this.overflow.isEmpty();
  }

  open(): Promise<void> {
    return this.store.open(this.context);
  }

  serve({ name: handler, settings }: Route): void {
    for (const queue of this.queuesOf(handler)) this.claimer.serve(queue, settings.concurrency);
  }

  start(): void {
    const { formerPrefix } = this.service;
    for (const part of [this.store, this.claimer, this.orphans, this.shelf]) part.start();
    if (formerPrefix === undefined) return;
    void takeAlong(this.newStore, formerPrefix, this.store, this.context).then(() => this.changed());
  }

  /** Lets a handler's records that are due within `ms` come now. */
  claimEarly(handler: string, ms: number): void {
    this.claimer.claimEarly(queueOf({ handler }), ms);
  }

  /** Stores a message that this process goes on with. Undefined where the limits leave no room for it. */
  hold(record: RetryRecord, done: () => void): Claim | undefined {
    if (this.isFull()) return undefined;
    const claim: Claim = { record, isEarly: false };
    claim.write = this.newWrite(record.handler, { hold: [record] }, done);
    this.admit(claim.write);
    return claim;
  }

  /** Stores what follows a run. With a claim the records take its place, and so never wait for room. */
  park(claim: Claim | undefined, records: readonly RetryRecord[], done?: () => void): void {
    this.replace(claim, records[0].handler, { put: records }, done);
  }

  shelve(claim: Claim | undefined, letter: ShelvedLetter, done: () => void): void {
    this.replace(claim, letter.handler, { shelve: [letter] }, () => {
      this.shelf.added(letter);
      done();
    });
  }

  clear(claim: Claim): void {
    this.replace(claim, claim.record.handler, {});
  }

  /** Stops counting a claim toward any limit, for as long as `wait` takes: what it waits for may need the room. */
  async setAside<T>(claim: Claim | undefined, wait: Promise<T>): Promise<T> {
    if (!claim) return wait;
    const { length } = claim.record.body;
    this.free(claim);
    this.reserve(-1, -length);
    return wait.finally(() => this.reserve(1, length));
  }

  state(handler: string): Omit<RouteState, 'connection'> {
    const queues = this.store.queues();
    const waiting = this.queuesOf(handler).reduce((sum, queue) => sum + (queues.get(queue)?.waiting ?? 0), 0);
    const failure = this.store.problem() ?? this.claimer.failure;
    const problems = [failure, this.writer.problem(), this.overflowProblem(), this.shelf.problem()];
    return { waiting, storing: this.storing.get(handler) ?? 0, problems: [...problems, this.orphans.problem()] };
  }

  waiting(): WaitingRetry[] {
    return this.store.peek();
  }

  /** Lets nothing more fall due. The limits need not cost a retry its delay when the process is ending. */
  stop(): void {
    void this.claimer.stop();
    this.orphans.stop();
    this.limits = { maxPending: Infinity, maxPendingBytes: Infinity };
    this.admitOverflow();
  }

  /** Gives each unfinished write one more try, and resolves to whether none has had to be given up. */
  async flush(): Promise<boolean> {
    await Promise.all([this.claimer.stop(), this.writer.flush()]);
    return this.writer.givenUp === 0;
  }

  async close(): Promise<void> {
    this.stop();
    await this.store.close();
    this.isClosed = true;
    this.context.clock.end();
  }

  /** What counts toward `maxPending`. */
  get count(): number {
    let count = this.extra.count;
    for (const { waiting, held } of this.store.queues().values()) count += waiting + held;
    return count;
  }

  private isFull(more = 0): boolean {
    const { maxPending, maxPendingBytes } = this.limits;
    return this.count + more >= maxPending || this.store.bytesInMemory + this.extra.bytes >= maxPendingBytes;
  }

  private overflowProblem(): string | undefined {
    if (!this.isOverflowing) return undefined;
    const limit = this.count >= this.limits.maxPending ? 'maxPending' : 'maxPendingBytes';
    return (
      `waiting retries have reached ${limit} (${this.limits[limit]}), so messages that need another stay ` +
      `unacknowledged. Raise ${limit}, or shorten the delays.`
    );
  }

  private queuesOf(handler: string): string[] {
    const { replica } = this.service;
    return [queueOf({ handler }), ...(replica !== undefined && this.isShared ? [queueOf({ handler, replica })] : [])];
  }

  private changed(): void {
    this.claimer.wake();
    this.orphans.review();
    this.admitOverflow();
  }

  private replace(claim: Claim | undefined, handler: string, changes: Changes, done?: () => void): void {
    if (!claim) return this.add(this.newWrite(handler, changes, done));
    const { write: holding, record } = claim;
    const replace = (): void => {
      const finish = (): void => {
        this.free(claim);
        done?.();
      };
      if (!holding || holding.wasSent)
        this.writer.push(this.newWrite(handler, { ...changes, remove: [record] }, finish));
      else if (changes.put ?? changes.shelve) this.add(this.newWrite(handler, changes, done));
    };
    if (holding) this.writer.withdraw(holding, replace);
    else replace();
  }

  private add(write: Write): void {
    if (!isGrowth(write.changes) || !(this.isOverflowing || this.isFull())) return this.admit(write);
    this.overflow.push(write);
    const { handler } = write;
    this.context.report(new OutcomesError('TOO_MANY_RETRIES', this.overflowProblem() as string, { handler }));
  }

  private admit(write: Write): void {
    if (isGrowth(write.changes)) {
      this.extra.count++;
      this.extra.bytes += write.size;
    }
    this.writer.push(write);
  }

  private admitOverflow(): void {
    while (this.isOverflowing && !this.isFull()) this.admit(this.overflow.shift() as Write);
  }

  private reserve(count: number, bytes: number): void {
    this.extra.count += count;
    this.extra.bytes += bytes;
    this.admitOverflow();
  }

  private free(claim: Claim): void {
    claim.free?.();
    claim.free = undefined;
  }

  private newWrite(handler: string, changes: Changes, done?: () => void): Write {
    const track = (sign: 1 | -1): void => {
      this.storing.set(handler, (this.storing.get(handler) ?? 0) + sign);
      this.service.loaded?.(sign * write.weight);
    };
    const write: Write = new Write(handler, changes, (isConfirmed) => {
      if (isConfirmed) done?.();
      track(-1);
      if (isGrowth(changes)) this.reserve(-1, -write.size);
      else this.admitOverflow();
      if (changes.put) this.claimer.wake();
    });
    track(1);
    return write;
  }
}

function isGrowth({ put, hold, remove }: Changes): boolean {
  return (put ?? hold) !== undefined && remove === undefined;
}
