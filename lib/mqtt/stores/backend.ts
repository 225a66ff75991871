import type { StoreContext } from './retry-store.js';

/** A part of a store: the shelf, or one owner's waiting records. */
export type Area = 'dead' | `waiting/${string}`;

export interface Entry {
  readonly id: string;
  readonly bytes: Buffer;
}

export interface BackendListener {
  /** An owner's mark has been written, by anyone; or removed. */
  marked(owner: string, mark: string | undefined): void;
  /** The connection is back, and what was written before may be gone. */
  reconnected(): void;
}

/**
 * Bytes by area and id, and a mark for each owner, on one kind of server. Writes take effect in the order of their
 * calls. Every call resolves once the server has confirmed it, and otherwise rejects in bounded time.
 */
export interface Backend {
  /** Connects, and proves that entries can be written and read back. */
  open(context: Omit<StoreContext, 'owner'>, listener: BackendListener): Promise<void>;
  put(area: Area, entry: Entry): Promise<void>;
  remove(area: Area, id: string): Promise<void>;
  get(area: Area, id: string): Promise<Entry | undefined>;
  /** Gives each entry once, in pages. */
  scan(area: Area): AsyncIterable<Entry[]>;
  /** Moves an entry that a scan gave. False where the server can tell that someone else was first. */
  move(from: Area, to: Area, entry: Entry): Promise<boolean>;
  /** Whether the server can tell that the entry was moved out of the area. A missing entry proves nothing. */
  wasMoved(area: Area, id: string): Promise<boolean>;
  mark(owner: string, mark: string | undefined): Promise<void>;
  marks(): Promise<ReadonlyMap<string, string>>;
  problem(): string | undefined;
  close(): Promise<void>;
}
