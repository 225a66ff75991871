import type { CallGuard } from './call-guard.js';
import type { Entry } from './record-format.js';
import type { StoreContext } from './store.js';

export interface Key {
  readonly queue: string;
  readonly id: string;
}

export interface Row extends Key, Entry {
  readonly dueIn: number;
  /** Whether `dueIn` is the length of a lease. */
  readonly isHeld: boolean;
}

export interface Letter extends Entry {
  readonly summary: string;
}

export interface Rows {
  /** One that is there already stays as it is. */
  readonly put: readonly Row[];
  readonly shelve: readonly Letter[];
  readonly remove: readonly Key[];
  readonly unshelve: readonly string[];
}

export interface Counts {
  readonly waiting: number;
  readonly held: number;
}

export interface Survey {
  /** When each queue's first record is due or free again. */
  readonly firstIn: ReadonlyMap<string, number>;
  /** Where they come at no cost. Otherwise the database has `count`. */
  readonly counts?: ReadonlyMap<string, Counts>;
}

export interface Life {
  readonly id: string;
  readonly note: string;
  readonly silentFor: number;
}

/**
 * One service's part of a server that all its replicas share. Times are milliseconds from now on the server's clock, so
 * no two clocks are compared. What takes anything away works on a full server too, wherever the server allows it.
 */
export interface Database {
  /** Fails for a server that cannot keep records. */
  prepare(): Promise<void>;
  identity(): Promise<string | undefined>;
  setIdentity(identity: string): Promise<void>;
  /** All or nothing. */
  write(rows: Rows): Promise<void>;
  /** Takes at most a page, and says when the next is due or free. What comes after a timeout is given back. */
  claim(queue: string, within: number, count: number, lease: number): Promise<{ entries: Entry[]; nextIn: number }>;
  /** Renews leases. With 0 it ends them. */
  extend(keys: readonly Key[], lease: number): Promise<void>;
  /** It costs no more for more records. */
  survey(): Promise<Survey>;
  count?(): Promise<ReadonlyMap<string, Counts>>;
  list(): AsyncIterable<(Entry & { isHeld: boolean })[]>;
  summaries(): AsyncIterable<Entry[]>;
  readLetters(ids: readonly string[]): Promise<Entry[]>;
  /** Shows that a process lives, replaces its note if one is given, and gives the lives of all. */
  beat(id: string, note?: string): Promise<Life[]>;
  endLives(ids: readonly string[]): Promise<void>;
  /** Takes in what an earlier release has left. Called about once a second. */
  migrate?(): Promise<void>;
  /** The client is the user's, and stays open. */
  close?(): void;
}

export interface DatabaseContext extends StoreContext {
  readonly guard: CallGuard;
}
