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
  /** The service's identity, which becomes `identity` if that is given and there is none. */
  identify(identity?: string): Promise<string | undefined>;
  /** All or nothing. */
  write(rows: Rows): Promise<void>;
  /** Takes at most a page, and says when the first of the others is due or free again. */
  claim(queue: string, within: number, count: number, lease: number): Promise<{ entries: Entry[]; nextIn: number }>;
  /** Renews leases. With 0 it ends them. */
  extend(keys: readonly Key[], lease: number): Promise<void>;
  /** When each queue's first record is due or free again. It costs no more for more records. */
  survey(): Promise<Map<string, number>>;
  count(): Promise<Map<string, { waiting: number; held: number }>>;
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

/** Rejects in bounded time, and with an error that quotes no argument. */
export type Guard = <Reply>(call: Promise<Reply>) => Promise<Reply>;

export interface DatabaseContext extends StoreContext {
  readonly guard: Guard;
}

export const CALL_TIMEOUT = 10_000;
