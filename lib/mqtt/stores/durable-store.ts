import { ClockScope, finishesWithin, type Timer } from '../../core/clock.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { Adoption } from './adoption.js';
import type { Area, Backend } from './backend.js';
import { Presence } from './presence.js';
import { entryOf, Records, writerOf } from './records.js';
import type { RecordHolder, RetryRecord, RetryStore, ShelvedLetter, StoreContext } from './retry-store.js';
import { Shelf } from './shelf.js';
import { safeName } from './store-topics.js';

const UPKEEP_RETRY = 2000;
/** A broker that sends retained messages late may have had more than the first reading showed. */
const SECOND_UPKEEP = 60_000;
const UPKEEP_INTERVAL = 3_600_000;
const LEAVING_TIME = 1000;

/** A retry store on a backend: it recovers its owner's records, adopts those of others, and tends the shelf. */
export class DurableStore implements RetryStore {
  private context!: StoreContext & { clock: ClockScope };
  private area!: Area;
  private records!: Records;
  private presence!: Presence;
  private shelf!: Shelf;
  private holder: RecordHolder | undefined;
  private adoption: Adoption | undefined;
  /** While our area is being read, the records cleared since: the reading may still show them. */
  private cleared: Set<string> | undefined;
  private upkeeps: Promise<void> = Promise.resolve();
  private nextUpkeep: { dueAt: number; timer: Timer } | undefined;
  private upkeepProblem: string | undefined;
  private isOpen = false;

  constructor(readonly backend: Backend) {}

  async open({ prefix, owner: clientId, clock, report }: StoreContext): Promise<void> {
    const { backend } = this;
    const owner = safeName(clientId);
    this.isOpen = true;
    this.holder = this.adoption = this.nextUpkeep = undefined;
    this.context = { prefix, owner, clock: new ClockScope(clock), report: (error) => this.isOpen && report(error) };
    this.area = `waiting/${owner}`;
    this.records = new Records(backend, this.context);
    this.presence = new Presence(owner, backend, this.context.clock);
    this.shelf = new Shelf(this.records, this.context);
    await backend.open(this.context, {
      marked: (who, mark) => (who === owner ? this.ownMarkChanged(mark) : this.adoption?.marked(who, mark)),
      reconnected: () => this.reconnected(),
    });
  }

  watch(holder: RecordHolder): void {
    this.holder = holder;
    this.adoption = new Adoption(this.context, this.records, {
      holder,
      adopt: (owner, records) => this.adopt(owner, records, holder),
      shelve: (letter) => this.shelve(letter),
    });
    this.upkeeps = this.upkeep(holder, SECOND_UPKEEP);
  }

  async park(record: RetryRecord): Promise<void> {
    this.presence.ids.add(record.id);
    await Promise.all([this.presence.ensure(), this.backend.put(this.area, entryOf(record))]);
  }

  async claim({ id }: RetryRecord): Promise<boolean> {
    if (!(await this.backend.wasMoved(this.area, id))) return true;
    this.presence.ids.delete(id);
    return false;
  }

  async clear({ id }: RetryRecord): Promise<void> {
    await this.backend.remove(this.area, id);
    this.cleared?.add(id);
    this.presence.ids.delete(id);
  }

  shelve(letter: ShelvedLetter): Promise<void> {
    return this.shelf.add(letter);
  }

  problem(): string | undefined {
    return this.backend.problem() ?? this.upkeepProblem;
  }

  async close(): Promise<void> {
    if (!this.isOpen) return;
    this.isOpen = false;
    await finishesWithin(this.context.clock, LEAVING_TIME, this.presence.leave());
    await this.backend.close();
    this.context.clock.end();
  }

  /** Brings the next upkeep forward, or sets it. They run one after the other. */
  private upkeepIn(delay: number, holder: RecordHolder, interval = UPKEEP_INTERVAL): void {
    const { clock } = this.context;
    const dueAt = clock.now() + delay;
    if (this.nextUpkeep && this.nextUpkeep.dueAt <= dueAt) return;
    this.nextUpkeep?.timer.cancel();
    const timer = clock.after(delay, () => {
      this.nextUpkeep = undefined;
      this.upkeeps = this.upkeeps.then(() => this.upkeep(holder, interval));
    });
    this.nextUpkeep = { dueAt, timer };
  }

  private async upkeep(holder: RecordHolder, interval: number): Promise<void> {
    try {
      await this.recover(holder);
      await this.shelf.tidy();
      this.upkeepProblem = undefined;
      this.upkeepIn(interval, holder);
    } catch (cause) {
      this.upkeepProblem = `The retry store could not be read: ${describeError(cause)}`;
      this.context.report(new OutcomesError('STORE_FAILED', this.upkeepProblem, { cause }));
      this.upkeepIn(UPKEEP_RETRY, holder, interval);
    }
  }

  private async recover(holder: RecordHolder): Promise<void> {
    const { backend, presence } = this;
    const { owner } = this.context;
    if ((await this.lookAround()).has(owner)) await presence.ensure();
    const cleared = (this.cleared = new Set());
    let hasUnreadable = false;
    try {
      for await (const page of this.records.waiting(owner, () => (hasUnreadable = true))) {
        if (page.length > 0) await presence.ensure();
        const found = page.filter(({ id }) => !cleared.has(id) && !holder.holds(id));
        const served = found.filter(({ handler }) => holder.serves(handler));
        const others = found.filter(({ handler }) => !holder.serves(handler));
        this.hand(served, holder);
        await this.records.offer(others);
        await Promise.all(others.map(({ id }) => backend.remove(this.area, id)));
      }
    } finally {
      this.cleared = undefined;
    }
    presence.pin(hasUnreadable);
  }

  private async adopt(owner: string, records: RetryRecord[], holder: RecordHolder): Promise<void> {
    const { presence } = this;
    await presence.ensure();
    if (!this.isOpen) return;
    const moves = Promise.all(
      records.map(async (record) => {
        // Counted before it has moved, so that a stop meanwhile leaves a mark on it.
        presence.ids.add(record.id);
        const isOurs = await this.backend.move(`waiting/${owner}`, this.area, entryOf(record));
        // One that was taken from this replica has come back, and its holder may be about to give it up.
        if (holder.holds(record.id)) this.upkeepIn(UPKEEP_RETRY, holder);
        else if (isOurs) this.hand([record], holder);
        else presence.ids.delete(record.id);
      }),
    );
    // A move that failed may have happened all the same.
    await moves.catch((error: unknown) => {
      this.upkeepIn(UPKEEP_RETRY, holder);
      throw error;
    });
  }

  private hand(records: RetryRecord[], holder: RecordHolder): void {
    for (const { id } of records) this.presence.ids.add(id);
    if (!this.isOpen || records.length === 0) return;
    void this.presence.ensure();
    holder.take(records);
  }

  /** Starts every other owner's silence afresh. */
  private async lookAround(): Promise<ReadonlyMap<string, string>> {
    const marks = await this.backend.marks();
    for (const [owner, mark] of marks) if (owner !== this.context.owner) this.adoption?.marked(owner, mark);
    return marks;
  }

  /** Another replica has taken this one for gone, or the server has lost its data. */
  private ownMarkChanged(mark: string | undefined): void {
    if (!this.presence.isMarked || writerOf(mark) === this.context.owner) return;
    void this.presence.beat();
    if (mark !== undefined || this.presence.ids.size === 0) return;
    const text = `The retry store has lost this replica's mark, so its ${this.presence.ids.size} waiting retries are parked again.`;
    this.context.report(new OutcomesError('STORE_LOST', text));
    this.holder?.storeLost();
  }

  /** A server that has restarted may have kept only some of its data, and cannot say which. */
  private reconnected(): void {
    this.lookAround().catch(() => undefined);
    if (this.presence.ids.size === 0) return;
    void this.presence.beat();
    this.holder?.storeLost();
  }
}
