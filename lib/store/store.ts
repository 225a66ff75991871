import type { Clock } from '../core/clock.js';
import type { WaitingRetry } from '../core/driver.js';
import type { OutcomesError } from '../core/errors.js';
import type { LetterSummary, RetryRecord, ShelvedLetter } from './record.js';

/** The most that one call reads or writes, unless a single record is larger. */
export const PAGE = { count: 500, bytes: 4 * 1024 * 1024 };

/** A store that is this far behind shows in health. */
export const SLOW = 5000;

export interface QueueState {
  readonly waiting: number;
  /** Those that some process has claimed. */
  readonly held: number;
  /** When there may next be something to claim, on the scale of `elapsed`. */
  readonly dueAt: number;
}

/** What is added is safe before anything is taken away. A repeat does no harm. */
export interface Changes {
  readonly put?: readonly RetryRecord[];
  /** Put, as claimed by this process. */
  readonly hold?: readonly RetryRecord[];
  readonly shelve?: readonly ShelvedLetter[];
  /** As `claim`, `hold` or `list` had them. */
  readonly remove?: readonly RetryRecord[];
  /** The ids of letters. */
  readonly unshelve?: readonly string[];
}

export interface ClaimRequest {
  readonly queue: string;
  /** On the scale of `elapsed`. */
  readonly dueBy: number;
  readonly count: number;
}

export interface ListedRecord {
  readonly record: RetryRecord;
  /** Whether the store can tell that a process has claimed it. */
  readonly isHeld: boolean;
  /** The replica that keeps it, in a store that has owners. */
  readonly owner?: string;
}

/** A running process of a service. */
export interface Member {
  /** The name that it has again after a restart, if it has one. */
  readonly replica: string | undefined;
  /** What the service consumes. No other service may use its prefix. */
  readonly identity: string;
  /** `queues` has changed, other than by a call of this process. */
  changed(): void;
  /** Gets the last note of each process that ended without closing, by its id. */
  crashed(notes: ReadonlyMap<string, string>): void;
  serves(record: RetryRecord): boolean;
  /** Takes note of a record that it does not serve, and says when it will want it, on the scale of `elapsed`. */
  consider(record: RetryRecord): number;
  /** Whether it would be at its limits with this much more. */
  isFull(records: number, bytes: number): boolean;
}

export interface StoreContext {
  /** Names the service's part of the store. */
  readonly prefix: string;
  readonly clock: Clock;
  readonly report: (error: OutcomesError) => void;
  /** Absent for an operator, who claims nothing. */
  readonly member?: Member;
}

/**
 * Where one service's waiting retries and dead letters are kept.
 * A call resolves once it is confirmed, and otherwise rejects in bounded time; the caller repeats it.
 */
export interface Store {
  /** Whether any replica claims any record. Otherwise each keeps its own, in its memory too. */
  readonly isShared: boolean;
  /** Of the records that are in this process's memory while they wait. */
  readonly bytesInMemory: number;
  /** For a member, proves that the store works, and tells it of earlier crashes. */
  open(context: StoreContext): Promise<void>;
  /** The member's handlers are known, so it can look for records that others have left. */
  start(): void;
  /** As last seen. */
  queues(): ReadonlyMap<string, QueueState>;
  /** The records that wait in this process's memory. */
  peek(): WaitingRetry[];
  write(changes: Changes): Promise<void>;
  /** The soonest first. No other process gets them until they are released, or this one closes or dies. */
  claim(request: ClaimRequest): Promise<RetryRecord[]>;
  /** Makes claimed records due now. */
  release(records: readonly RetryRecord[]): Promise<void>;
  /** Every record of the service, in pages. One that changes meanwhile may come twice or not at all. */
  list(purpose: 'toRead' | 'toRemove'): AsyncIterable<ListedRecord[]>;
  letters(): AsyncIterable<LetterSummary[]>;
  /** Those of them that are still there, in any order. */
  readLetters(ids: readonly string[]): Promise<ShelvedLetter[]>;
  /** Replaces what this process leaves behind if it dies. */
  note(text: string): Promise<void>;
  forgetNotes(ids: readonly string[]): Promise<void>;
  /** As its last member gave it; empty after release 0.1; undefined where no service has used the prefix. */
  identity(): Promise<string | undefined>;
  /** Lets the replicas have what an operator has put, which they may not get before. */
  handOver(): Promise<void>;
  /** What is wrong with the store now, if anything. */
  problem(): string | undefined;
  /** Leaves this process's records to the others, in bounded time. */
  close(): Promise<void>;
}

/** Makes a store that is not open yet. */
export type StoreFactory = () => Store;

/** Gives what stands in for a user's store. */
export type StoreConnector = (retryStore: object) => StoreFactory;

/** Splits `items` into runs that each fit a page. */
export function* inPages<Item>(items: Iterable<Item>, sizeOf: (item: Item) => number = () => 0): Iterable<Item[]> {
  let page: Item[] = [];
  let bytes = 0;
  for (const item of items) {
    bytes += sizeOf(item);
    if (page.push(item) < PAGE.count && bytes < PAGE.bytes) continue;
    yield page;
    page = [];
    bytes = 0;
  }
  if (page.length > 0) yield page;
}
