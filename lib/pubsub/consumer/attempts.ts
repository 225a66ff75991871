import { LRUCache } from 'lru-cache';
import type { Lease } from './lease.js';

const REMEMBERED_MESSAGES = 100_000;

/** What is known of the messages that were handed back, for when they return. The oldest are forgotten. */
export class Attempts {
  // With `max` in place of `maxSize`, the cache would allocate all its room at once.
  private readonly past = new LRUCache<string, Pick<Lease, 'attempts' | 'history' | 'dueAt'>>({
    maxSize: REMEMBERED_MESSAGES,
    sizeCalculation: () => 1,
  });

  remember({ id, attempts, history, dueAt }: Lease): void {
    this.past.set(id, { attempts, history, dueAt });
  }

  /** False if this process has not handed it back. */
  recall(lease: Lease): boolean {
    const past = this.past.size > 0 && this.past.get(lease.id);
    if (!past) return false;
    this.past.delete(lease.id);
    Object.assign(lease, past);
    return true;
  }
}
