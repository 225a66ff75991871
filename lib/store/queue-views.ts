import type { Counts } from './database.js';
import type { QueueState } from './store.js';

type View = { -readonly [Field in keyof QueueState]: QueueState[Field] };

/** What a process knows of a database's queues: the last survey and count, and its own changes since. */
export class QueueViews {
  readonly all = new Map<string, View>();
  /** Since the last count. */
  private readonly changed = new Set<string>();

  /** News can only bring a due time forward, since it may be older than other news. */
  dueBy(queue: string, dueAt: number): void {
    const view = this.of(queue);
    view.dueAt = Math.min(view.dueAt, dueAt);
  }

  /** For a claim, whose answer says when the next is due. Returns the time that is forgotten. */
  forgetDueTime(queue: string): number {
    const view = this.of(queue);
    const { dueAt } = view;
    view.dueAt = Infinity;
    return dueAt;
  }

  shift(queue: string, { waiting = 0, held = 0 }: Partial<Counts>): void {
    const view = this.of(queue);
    this.changed.add(queue);
    view.waiting = Math.max(view.waiting + waiting, 0);
    view.held = Math.max(view.held + held, 0);
  }

  counted(counts: ReadonlyMap<string, Counts>): void {
    for (const queue of new Set([...this.all.keys(), ...counts.keys()])) {
      // It may have got its first record while the count was on its way.
      if (!counts.has(queue) && this.changed.has(queue)) continue;
      const view = Object.assign(this.of(queue), counts.get(queue) ?? { waiting: 0, held: 0 });
      if (!counts.has(queue) && view.dueAt === Infinity) this.all.delete(queue);
    }
    this.changed.clear();
  }

  private of(queue: string): View {
    const view = this.all.get(queue) ?? { waiting: 0, held: 0, dueAt: Infinity };
    this.all.set(queue, view);
    return view;
  }
}
