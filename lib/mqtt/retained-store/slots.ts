import { randomUUID } from 'node:crypto';
import Denque from 'denque';

/**
 * The names that an owner's records have at the broker. They are used again, since Mosquitto 2.0.11 never forgets a
 * topic. But whoever else has read a slot may clear it at any later time, so such a slot is retired with its record.
 */
export class Slots {
  private readonly byRecord = new Map<string, string>();
  /** Those in use that may be used again, with their records. */
  private readonly reusable = new Map<string, string>();
  private free = new Denque<string>();

  get size(): number {
    return this.byRecord.size;
  }

  of(id: string): string | undefined {
    return this.byRecord.get(id);
  }

  /** The record's slot, which it gets now if it has none. */
  assign(id: string, mayBeReused: boolean): string {
    const known = this.byRecord.get(id);
    if (known !== undefined) return known;
    // Flattened: as Node makes it, a UUID is a rope that takes eight times the memory.
    const slot = this.free.shift() ?? randomUUID().toLowerCase();
    this.byRecord.set(id, slot);
    if (mayBeReused) this.reusable.set(slot, id);
    return slot;
  }

  /** For a record that someone else has written. */
  found(id: string, slot: string): void {
    this.byRecord.set(id, slot);
  }

  /** The broker has confirmed that the record is cleared. */
  vacate(id: string): void {
    const slot = this.byRecord.get(id) as string;
    this.byRecord.delete(id);
    if (this.reusable.delete(slot)) this.free.push(slot);
  }

  /** Returns the record that the slot has been given to, which has no slot from now on. */
  retire(slot: string): string | undefined {
    const id = this.reusable.get(slot);
    this.reusable.delete(slot);
    if (id !== undefined) this.byRecord.delete(id);
    else this.free.clear();
    return id;
  }

  retireAll(): void {
    this.reusable.clear();
    this.free = new Denque();
  }
}
