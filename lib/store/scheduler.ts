import { type Clock, ClockScope } from '../core/clock.js';
import type { Route, RouteState, WaitingRetry } from '../core/driver.js';
import { OutcomesError } from '../core/errors.js';
import { Claimer, type Due } from './claimer.js';
import { CrashWatch } from './crash-watch.js';
import { takeAlong } from './move.js';
import { queueOf } from './names.js';
import type { StoreLimits } from './options.js';
import { Orphans, type Routing } from './orphans.js';
import { Quota } from './quota.js';
import type { RetryRecord, ShelvedLetter } from './record.js';
import { Shelf } from './shelf.js';
import type { Changes, Store, StoreContext, StoreFactory } from './store.js';
import { Write, Writer } from './writer.js';

/** Within what a `Date` and PostgreSQL can hold, as a delay may be any number. */
const LATEST = Date.UTC(9999, 0);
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
  /** Hands a due record to its handler, after which its claim must be given to `park`, `shelve` or `clear`. */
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
  readonly quota: Quota;
  readonly crashes: CrashWatch;
  private readonly store: Store;
  private readonly context: StoreContext & { clock: ClockScope };
  private readonly writer: Writer;
  private readonly claimer: Claimer;
  private readonly orphans: Orphans;
  private readonly storing = new Map<string, number>();
  /** The store under the former prefix, which may be open at a close. */
  private former: Store | undefined;
  private isClosed = false;

  constructor(
    private readonly newStore: StoreFactory,
    private readonly service: Service,
  ) {
    const { prefix, identity, replica, limits } = service;
    const store = (this.store = newStore());
    this.quota = new Quota(store, limits, (write) => this.writer.push(write));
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
        consider: (record: RetryRecord) => this.orphans.consider(record),
        isFull: (records: number, bytes: number) => this.quota.isFull(records, bytes),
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
    const newFormer = (): Store => {
      if (this.isClosed) throw new Error('the server has closed');
      return (this.former = this.newStore());
    };
    void takeAlong(newFormer, formerPrefix, this.store, this.context).then(() => this.changed());
  }

  /** Lets a handler's records that are due within `ms` come now. */
  claimEarly(handler: string, ms: number): void {
    this.claimer.claimEarly(queueOf({ handler }), ms);
  }

  /** Stores a message that this process goes on with. Undefined where the limits leave no room for it. */
  hold(record: RetryRecord, done: () => void): Claim | undefined {
    if (this.quota.isFull()) return undefined;
    const claim: Claim = { record, isEarly: false };
    claim.write = this.newWrite(record.handler, { hold: [record] }, undefined, done);
    this.quota.admit(claim.write);
    return claim;
  }

  /** Stores what follows a run. With a claim the records take its place, and so never wait for room. */
  park(claim: Claim | undefined, records: readonly RetryRecord[], done?: () => void): void {
    const put = records.map((record) => (record.dueAt > LATEST ? { ...record, dueAt: LATEST } : record));
    this.replace(claim, records[0].handler, { put }, done);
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
    free(claim);
    this.quota.uncount(length);
    return wait.finally(() => this.quota.recount(length));
  }

  state(handler: string): Omit<RouteState, 'connection'> {
    const queues = this.store.queues();
    const waiting = this.queuesOf(handler).reduce((sum, queue) => sum + (queues.get(queue)?.waiting ?? 0), 0);
    const failure = this.store.problem() ?? this.claimer.failure;
    const problems = [failure, this.writer.problem(), this.quota.problem(), this.shelf.problem()];
    return { waiting, storing: this.storing.get(handler) ?? 0, problems: [...problems, this.orphans.problem()] };
  }

  waiting(): WaitingRetry[] {
    return this.store.peek();
  }

  /** Lets nothing more fall due. The limits need not cost a retry its delay when the process is ending. */
  stop(): void {
    void this.claimer.stop();
    this.orphans.stop();
    this.quota.lift();
  }

  /** Gives each unfinished write one more try, and resolves to whether none has had to be given up. */
  async flush(): Promise<boolean> {
    await Promise.all([this.claimer.stop(), this.writer.flush()]);
    return this.writer.givenUp === 0;
  }

  async close(): Promise<void> {
    this.stop();
    // Upkeep that the close cuts short has nothing to report.
    this.isClosed = true;
    await Promise.all([this.store.close(), this.former?.close()]);
    this.context.clock.end();
  }

  private queuesOf(handler: string): string[] {
    const { replica } = this.service;
    return [queueOf({ handler }), ...(replica !== undefined && this.isShared ? [queueOf({ handler, replica })] : [])];
  }

  private changed(): void {
    this.claimer.wake();
    this.orphans.review();
    this.quota.review();
  }

  private replace(claim: Claim | undefined, handler: string, changes: Changes, done?: () => void): void {
    const holding = claim?.write;
    if (holding && holding.state !== 'over') {
      return this.writer.withdraw(holding, () => this.replace(claim, handler, changes, done));
    }
    // A hold that was never sent has left nothing to remove.
    const remove = claim && holding?.wasSent !== false ? [claim.record] : undefined;
    if (!remove && !changes.put && !changes.shelve) return;
    const write = this.newWrite(handler, { ...changes, remove }, claim, done);
    if (!write.isGrowth) this.writer.push(write);
    else if (holding) this.quota.admit(write);
    else {
      this.quota.enter(write);
      const problem = this.quota.problem();
      if (problem) this.context.report(new OutcomesError('TOO_MANY_RETRIES', problem, { handler }));
    }
  }

  private newWrite(handler: string, changes: Changes, replaced?: Claim, done?: () => void): Write {
    const write = new Write(handler, changes, (isConfirmed) => {
      if (isConfirmed) done?.();
      this.ended(write, replaced);
    });
    this.track(write, 1);
    return write;
  }

  private ended(write: Write, replaced: Claim | undefined): void {
    this.track(write, -1);
    if (replaced) free(replaced);
    if (write.changes.put) this.claimer.wake();
    if (write.isGrowth) this.quota.uncount(write.size);
    else this.quota.review();
  }

  private track({ handler, weight }: Write, sign: 1 | -1): void {
    this.storing.set(handler, (this.storing.get(handler) ?? 0) + sign);
    this.service.loaded?.(sign * weight);
  }
}

function free(claim: Claim): void {
  claim.free?.();
  claim.free = undefined;
}
