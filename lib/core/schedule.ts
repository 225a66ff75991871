import { Heap } from 'heap-js';
import type { Clock, Timer } from './clock.js';

/**
 * Hands each item to `onDue` at its time, never sooner, on one timer however many wait.
 * An item cannot be taken out: its owner marks it, and ignores it when it falls due.
 */
export class Schedule<Item extends { readonly dueAt: number }> {
  private readonly heap = new Heap<Item>((a, b) => a.dueAt - b.dueAt);
  private timer: Timer | undefined;
  private timerDueAt = Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly onDue: (item: Item) => void,
  ) {}

  get size(): number {
    return this.heap.length;
  }

  add(item: Item): void {
    this.heap.push(item);
    this.arm();
  }

  /** Empties the schedule, and returns what was waiting in no particular order. */
  clear(): Item[] {
    const items = this.heap.toArray();
    this.heap.clear();
    this.timer?.cancel();
    this.timerDueAt = Infinity;
    return items;
  }

  private arm(): void {
    const dueAt = this.heap.peek()?.dueAt ?? Infinity;
    if (dueAt >= this.timerDueAt) return;
    this.timer?.cancel();
    this.timerDueAt = dueAt;
    this.timer = this.clock.after(dueAt - this.clock.now(), () => this.fire());
  }

  private fire(): void {
    const now = this.clock.now();
    while ((this.heap.peek()?.dueAt ?? Infinity) <= now) this.onDue(this.heap.pop() as Item);
    this.timerDueAt = Infinity;
    this.arm();
  }
}
