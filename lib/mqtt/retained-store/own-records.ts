import { Alarm } from '../../core/clock.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { persist } from '../../core/retry-delay.js';
import { type Listing, Timetable } from '../../store/memory/timetable.js';
import { decodeRetry, encodeRecord, type Entry, readEntry } from '../../store/record-format.js';
import type { RetryRecord } from '../../store/record.js';
import { type Changes, inPages, type Member, type StoreContext } from '../../store/store.js';
import type { Area, Areas } from './areas.js';
import { Offer } from './offer.js';
import { FREE, Presence, SILENCE } from './presence.js';
import { Slots } from './slots.js';
import type { StoreConnection } from './store-connection.js';

/** A broker that sends retained messages late may have had more than the first reading showed. */
const RECOVER = { again: 60_000, every: 3_600_000, afterFailure: 2000 };

/** A record as it was read from an area. */
export interface Found extends Entry {
  readonly record: Listing;
}

/** Without the decoded body, since many are kept until a reading ends. */
export function foundAs(entry: Entry, { id, handler, attempts, dueAt }: RetryRecord): Found {
  return { ...entry, record: { id, handler, attempts, dueAt } };
}

/** The records in this replica's area, which it also has in memory, and the mark that keeps others away from them. */
export class OwnRecords {
  readonly timetable: Timetable;
  readonly presence: Presence;
  failure: string | undefined;
  private readonly area: Area;
  private readonly slots: Slots;
  private readonly recovery: Alarm;
  private recoveries: Promise<void> = Promise.resolve();
  private recoveryCount = 0;
  /** While the area is being read, the records cleared since: the reading may still show them. */
  private cleared: Set<string> | undefined;
  /** Whether the area may have records that are not in memory. */
  private mayHaveMore = true;
  /** Until when a stranger that has marked this area counts as alive. */
  private strangerUntil = -Infinity;
  private parkings = 0;

  constructor(
    readonly owner: string,
    private readonly connection: StoreConnection,
    private readonly areas: Areas,
    private readonly context: StoreContext & { member: Member },
  ) {
    const { clock } = context;
    this.area = `waiting/${owner}`;
    this.slots = new Slots(clock);
    this.timetable = new Timetable(clock);
    this.presence = new Presence(owner, connection, clock, () => this.mayHaveMore || this.slots.size > 0);
    this.recovery = new Alarm(clock, () => void (this.recoveries = this.recoveries.then(() => this.recover())));
  }

  start(): void {
    this.recovery.ringIn(0);
  }

  /** `alongside` must be safe too before anything is removed. */
  async write({ put = [], hold = [], remove = [] }: Changes, alongside: Promise<unknown>[]): Promise<void> {
    const added = [...put, ...hold].map((record) => ({ record, ...this.entryOf(record) }));
    const marked = added.length > 0 && this.presence.ensure();
    await Promise.all([marked, ...alongside, ...added.map((entry) => this.areas.put(this.area, entry))]);
    await Promise.all(remove.map(({ id }) => this.clear(id)));
    // Only now: a write that has failed is repeated, which must not bring back a record that has run meanwhile.
    added.forEach(({ record, bytes }, index) =>
      this.timetable.add(record, bytes, index < put.length ? 'waiting' : 'held'),
    );
  }

  /** Moves records here from another owner's area. Each that has moved is added to `moved`, for `take`. */
  async adopt(owner: string, records: readonly Found[], moved: Found[]): Promise<void> {
    await this.presence.ensure();
    const move = async (found: Found): Promise<void> => {
      if (this.slots.of(found.record.id) === undefined) {
        // Counted before it has moved, so that a stop meanwhile leaves a mark on it.
        this.slots.found(found.record.id, found.id);
        await this.areas.put(this.area, found).catch((error: unknown) => {
          this.slots.release(found.record.id);
          this.mayHaveMore = true;
          throw error;
        });
        moved.push(found);
      } else await this.park(found.record.id);
      await this.areas.remove(`waiting/${owner}`, found.id);
    };
    const failure = (await Promise.allSettled(records.map(move))).find((result) => result.status === 'rejected');
    if (failure) throw failure.reason;
  }

  /** Lets records that were found fall due. All at once, since they are found in no order. */
  take(records: readonly Found[]): void {
    for (const { record, bytes } of records) if (this.slots.of(record.id)) this.timetable.add(record, bytes);
    this.context.member.changed();
  }

  /** This owner's mark has been written or removed, by anyone. */
  marked(mark: string | undefined): void {
    const { presence, context } = this;
    if (presence.signature.isOn(mark) || (mark === undefined && !presence.isMarked)) return;
    // An adopter that took this replica for gone, or another process with its client id, which may leave records here.
    this.slots.mayBeRead();
    if (mark !== undefined) {
      this.strangerUntil = context.clock.elapsed() + (mark === FREE ? 0 : SILENCE);
      this.recovery.ringBy(this.strangerUntil);
    }
    if (presence.isMarked && !mark?.startsWith(`${this.owner} `)) void presence.beat();
    if (mark !== undefined || this.timetable.size === 0) return;
    const text = `The retry store has lost this replica's mark, so its ${this.timetable.size} waiting retries are parked again.`;
    context.report(new OutcomesError('STORE_LOST', text));
    this.parkAllAgain();
  }

  /** A broker that has restarted may have kept only some of its data, and cannot say which. */
  reconnected(): void {
    this.slots.mayBeRead();
    if (this.slots.size === 0) return;
    void this.presence.beat();
    this.parkAllAgain();
  }

  /** Someone is about to read this area, or to remove the records with these ids. */
  told(ids: readonly string[]): void {
    this.slots.mayBeRead();
    for (const id of ids) {
      this.cleared?.add(id);
      this.slots.release(id);
      if (this.timetable.isWaiting(id)) this.timetable.remove(id);
    }
    this.context.member.changed();
  }

  private entryOf(record: RetryRecord): Entry {
    const slot = this.slots.assign(record.id);
    return { id: slot, bytes: encodeRecord(record, slot) };
  }

  private async clear(id: string): Promise<void> {
    const slot = this.slots.of(id);
    // Out of memory first, so that nothing parks it again behind the clear.
    this.timetable.remove(id);
    if (slot === undefined) return;
    await this.areas.remove(this.area, slot);
    this.cleared?.add(id);
    this.slots.release(id);
  }

  /** Writes a record again from memory, if it is there. */
  private async park(id: string): Promise<void> {
    const bytes = this.timetable.bytesOf(id);
    if (bytes && this.slots.of(id)) await this.areas.put(this.area, this.entryOf(decodeRetry(bytes)));
  }

  private parkAllAgain(): void {
    const { clock, report } = this.context;
    const parking = ++this.parkings;
    const parkAll = async (): Promise<void> => {
      for (const ids of inPages(this.timetable.ids(), (id) => this.timetable.bytesOf(id)?.length ?? 0)) {
        if (parking === this.parkings) await Promise.all(ids.map((id) => this.park(id)));
      }
    };
    void persist(clock, parkAll, (cause) => {
      const text = `Waiting retries could not be parked again yet: ${describeError(cause)}`;
      report(new OutcomesError('STORE_FAILED', text, { cause }));
      return true;
    });
  }

  private async recover(): Promise<void> {
    const isStrangerAlive = this.strangerUntil > this.context.clock.elapsed();
    // Two live processes that took each other's records would double every retry.
    if (isStrangerAlive && this.recoveryCount > 0) return this.recovery.ringBy(this.strangerUntil);
    const found: Found[] = [];
    const offer = new Offer(this.connection, this.areas, this.context.clock);
    try {
      await this.readArea(found, offer);
      this.failure = undefined;
      if (isStrangerAlive) this.recovery.ringBy(this.strangerUntil);
      this.recovery.ringIn(++this.recoveryCount === 1 ? RECOVER.again : RECOVER.every);
    } catch (cause) {
      this.failure = `The retry store could not be read: ${describeError(cause)}`;
      this.context.report(new OutcomesError('STORE_FAILED', this.failure, { cause }));
      this.recovery.ringIn(RECOVER.afterFailure);
    }
    this.cleared = undefined;
    this.take(found);
    await offer.close().catch(() => undefined);
  }

  /** Adds to `found` what is not in memory. What this replica has no handler for goes to `offer`. */
  private async readArea(found: Found[], offer: Offer): Promise<void> {
    const { area, areas, presence, slots } = this;
    const { member, report } = this.context;
    const cleared = (this.cleared = new Set());
    let hasUnreadable = false;
    this.mayHaveMore = true;
    if (this.connection.boards.owners.has(this.owner)) await presence.beat();
    for await (const page of areas.scan(area)) {
      await presence.ensure();
      const unserved: RetryRecord[] = [];
      const unwanted: Entry[] = [];
      for (const entry of page) {
        const record = readEntry(entry, decodeRetry, report);
        if (!record) hasUnreadable = true;
        else if (cleared.has(record.id) || slots.of(record.id) === entry.id) continue;
        else if (slots.of(record.id) !== undefined) unwanted.push(entry);
        else if (!member.serves(record)) {
          unserved.push(record);
          unwanted.push(entry);
        } else {
          slots.found(record.id, entry.id);
          found.push(foundAs(entry, record));
        }
      }
      await offer.put(unserved);
      await Promise.all(unwanted.map(({ id }) => areas.remove(area, id)));
    }
    this.mayHaveMore = hasUnreadable;
  }
}
