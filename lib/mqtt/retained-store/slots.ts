import Denque from 'denque';
import type { Clock } from '../../core/clock.js';
import { newId } from '../../store/record.js';

/** Longer than anyone takes from saying that they read an area to having read a page of it. */
const READING_TIME = 60_000;
/** Longer than a reader's announcement takes to arrive, also through a cluster. */
const REST = 5000;

/**
 * The names that an owner's records have at the broker. They are used again, since Mosquitto 2.0.11 never forgets a
 * topic. But whoever else has read a slot may clear it at any later time, so such a slot ends with its record.
 *
 * Such a reader announces itself before each page, and a slot that is cleared rests until that must have arrived.
 */
export class Slots {
  private readonly byRecord = new Map<string, string>();
  /** Those in use that nobody else can have read. */
  private readonly unread = new Set<string>();
  private free = new Denque<{ slot: string; restsUntil: number }>();
  private readUntil = 0;

  constructor(private readonly clock: Clock) {
    this.mayBeRead();
  }

  get size(): number {
    return this.byRecord.size;
  }

  of(id: string): string | undefined {
    return this.byRecord.get(id);
  }

  /** The record's slot, which it gets now if it has none. */
  assign(id: string): string {
    const known = this.byRecord.get(id);
    if (known !== undefined) return known;
    const now = this.clock.elapsed();
    const rested = (this.free.peekFront()?.restsUntil ?? Infinity) <= now ? this.free.shift() : undefined;
    const slot = rested?.slot ?? newId();
    this.byRecord.set(id, slot);
    if (now > this.readUntil) this.unread.add(slot);
    return slot;
  }

  /** For a record that someone else has written. */
  found(id: string, slot: string): void {
    this.byRecord.set(id, slot);
  }

  /** The record is no longer at the broker. */
  release(id: string): void {
    const slot = this.byRecord.get(id) as string;
    this.byRecord.delete(id);
    if (this.unread.delete(slot)) this.free.push({ slot, restsUntil: this.clock.elapsed() + REST });
  }

  /** A reader has announced itself, or may have while this process was not listening. */
  mayBeRead(): void {
    this.unread.clear();
    this.free = new Denque();
    this.readUntil = this.clock.elapsed() + READING_TIME;
  }
}
