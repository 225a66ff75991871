import type { Clock, Timer } from '../clock.js';
import { Waiters } from '../waiters.js';

/** An item is its own list node: a `Set` that churns like this keeps rehashing, and its old tables keep items alive. */
export interface Listed<R> {
  readonly startedAt: number;
  readonly hasTimedOut: boolean;
  isRunning: boolean;
  older: R | undefined;
  newer: R | undefined;
}

/** A handler's unfinished invocations. They share one timeout and so expire in order, which takes only one timer. */
export class Running<R extends Listed<R>> {
  size = 0;
  private oldest: R | undefined;
  private newest: R | undefined;
  private timer: Timer | undefined;
  private readonly emptied = new Waiters();

  constructor(
    private readonly clock: Clock,
    private readonly timeout: number | false | undefined,
    private readonly expire: (item: R) => void,
  ) {}

  add(item: R): void {
    item.isRunning = true;
    item.older = this.newest;
    if (this.newest) this.newest.newer = item;
    else this.oldest = item;
    this.newest = item;
    this.size++;
    if (this.timeout && !this.timer) this.timer = this.clock.after(this.timeout, () => this.sweep());
  }

  /** False if it had been abandoned. */
  delete(item: R): boolean {
    if (!item.isRunning) return false;
    const { older, newer } = item;
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
    item.isRunning = false;
    item.older = item.newer = undefined;
    if (--this.size === 0) this.emptied.wake();
    return true;
  }

  whenEmpty(): Promise<void> {
    return this.emptied.wait(this.size === 0);
  }

  abandon(): R[] {
    return this.all().filter((item) => this.delete(item));
  }

  private all(): R[] {
    const items: R[] = [];
    for (let item = this.oldest; item; item = item.newer) items.push(item);
    return items;
  }

  private sweep(): void {
    const now = this.clock.elapsed();
    const timeLeft = (item: R): number => item.startedAt + (this.timeout as number) - now;
    const items = this.all();
    const next = items.find((item) => timeLeft(item) > 0);
    this.timer = next && this.clock.after(timeLeft(next), () => this.sweep());
    for (const item of items) if (timeLeft(item) <= 0 && item.isRunning && !item.hasTimedOut) this.expire(item);
  }
}
