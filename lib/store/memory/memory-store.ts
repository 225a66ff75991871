import { randomUUID } from 'node:crypto';
import type { Clock } from '../../core/clock.js';
import type { WaitingRetry } from '../../core/driver.js';
import { decodeLetter, decodeRetry, encodeRecord } from '../record-format.js';
import { type LetterSummary, type RetryRecord, type ShelvedLetter, summaryOf } from '../record.js';
import type { Changes, ClaimRequest, ListedRecord, QueueState, Store, StoreContext } from '../store.js';
import { Timetable } from './timetable.js';

/** What one service has in memory. */
class Contents {
  readonly letters = new Map<string, { summary: LetterSummary; bytes: Buffer }>();
  /** By process, the living included. */
  readonly notes = new Map<string, string>();
  readonly members = new Set<MemoryStore>();
  identity: string | undefined;

  constructor(readonly timetable: Timetable) {}
}

/** The contents of any number of services. */
export class MemoryServer {
  private readonly byPrefix = new Map<string, Contents>();

  constructor(private readonly clock: Clock) {}

  contentsOf(prefix: string): Contents {
    const contents = this.byPrefix.get(prefix) ?? new Contents(new Timetable(this.clock));
    this.byPrefix.set(prefix, contents);
    return contents;
  }
}

/** A store in this process. Those that are given one `server` share their contents, as if that were a database. */
export class MemoryStore implements Store {
  readonly isShared: boolean;
  private readonly id: string = randomUUID();
  private readonly held = new Set<string>();
  private context!: StoreContext;
  private contents: Contents | undefined;

  constructor(private readonly server?: MemoryServer) {
    this.isShared = server !== undefined;
  }

  get bytesInMemory(): number {
    return this.contents?.timetable.bytes ?? 0;
  }

  async open(context: StoreContext): Promise<void> {
    const { prefix, clock, member } = (this.context = context);
    const contents = (this.contents = (this.server ?? new MemoryServer(clock)).contentsOf(prefix));
    if (!member) return;
    contents.identity = member.identity;
    contents.members.add(this);
    contents.notes.set(this.id, '');
    this.tellOfCrashes(contents);
  }

  start(): void {}

  queues(): ReadonlyMap<string, QueueState> {
    return this.contents?.timetable.queues ?? new Map();
  }

  peek(): WaitingRetry[] {
    return this.contents?.timetable.peek() ?? [];
  }

  async write({ put = [], hold = [], shelve = [], remove = [], unshelve = [] }: Changes): Promise<void> {
    const { timetable, letters, members } = this.reach();
    for (const record of put) timetable.add(record, encodeRecord(record));
    for (const record of hold) {
      timetable.add(record, encodeRecord(record), 'held');
      this.held.add(record.id);
    }
    for (const letter of shelve) letters.set(letter.id, { summary: summaryOf(letter), bytes: encodeRecord(letter) });
    for (const { id } of remove) {
      timetable.remove(id);
      this.held.delete(id);
    }
    for (const id of unshelve) letters.delete(id);
    for (const other of members) if (other !== this) other.context.member?.changed();
  }

  async claim(request: ClaimRequest): Promise<RetryRecord[]> {
    const records = this.reach().timetable.claim(request);
    for (const { id } of records) this.held.add(id);
    return records;
  }

  async release(records: readonly RetryRecord[]): Promise<void> {
    for (const { id } of records) if (this.held.delete(id)) this.reach().timetable.release(id);
  }

  async *list(): AsyncIterable<ListedRecord[]> {
    const { timetable } = this.reach();
    yield timetable
      .ids()
      .map((id) => ({ record: decodeRetry(timetable.bytesOf(id) as Buffer), isHeld: !timetable.isWaiting(id) }));
  }

  async *letters(): AsyncIterable<LetterSummary[]> {
    yield [...this.reach().letters.values()].map(({ summary }) => summary);
  }

  async readLetters(ids: readonly string[]): Promise<ShelvedLetter[]> {
    return ids.flatMap((id) => this.reach().letters.get(id) ?? []).map(({ bytes }) => decodeLetter(bytes));
  }

  async note(text: string): Promise<void> {
    this.reach().notes.set(this.id, text);
  }

  async forgetNotes(ids: readonly string[]): Promise<void> {
    const contents = this.reach();
    for (const id of ids) contents.notes.delete(id);
    for (const member of contents.members) member.tellOfCrashes(contents);
  }

  async identity(): Promise<string | undefined> {
    return this.reach().identity;
  }

  async handOver(): Promise<void> {}

  problem(): undefined {
    return undefined;
  }

  async close(): Promise<void> {
    this.contents?.notes.delete(this.id);
    this.sever();
  }

  /** Ends it as its process's death would, once its leases had run out. */
  sever(): void {
    const { contents } = this;
    this.contents = undefined;
    if (!contents?.members.delete(this)) return;
    for (const id of this.held) contents.timetable.release(id);
    for (const other of contents.members) {
      other.tellOfCrashes(contents);
      other.context.member?.changed();
    }
  }

  private tellOfCrashes({ notes, members }: Contents): void {
    const living = [...members].map(({ id }) => id);
    this.context.member?.crashed(new Map([...notes].filter(([id]) => !living.includes(id))));
  }

  private reach(): Contents {
    if (this.contents) return this.contents;
    throw new Error('the store has closed');
  }
}
