import { Heap } from 'heap-js';
import { Alarm, type Clock } from './clock.js';

/**
 * Hands each item to `onDue` at its time on the scale of `elapsed`, never sooner, on one timer however many wait.
 * An item cannot be taken out: its owner marks it, and ignores it when it falls due.
 */
export class Schedule<Item extends { readonly dueAt: number }> {
  private readonly heap = new Heap<Item>((a, b) => a.dueAt - b.dueAt);
  private readonly alarm: Alarm;

  constructor(
    private readonly clock: Clock,
    private readonly onDue: (item: Item) => void,
  ) {
    this.alarm = new Alarm(clock, () => this.fire());
  }

  add(item: Item): void {
    this.heap.push(item);
    this.alarm.ringBy(item.dueAt);
  }

  /** Empties the schedule, and returns what was waiting in no particular order. */
  clear(): Item[] {
    const items = this.heap.toArray();
    this.heap.clear();
    this.alarm.cancel();
    return items;
  }

  private get nextDueAt(): number {
    return this.heap.peek()?.dueAt ?? Infinity;
  }

  private fire(): void {
    const now = this.clock.elapsed();
    while (this.nextDueAt <= now) this.onDue(this.heap.pop() as Item);
    this.alarm.ringBy(this.nextDueAt);
  }
}
