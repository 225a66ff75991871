import { FilterIndex } from '../../mqtt/connection/topics.js';

/** Picks messages by a filter, or by a test of their topic. */
export type TopicSelector = string | ((topic: string) => boolean);

/** Faults that each strike the next so many messages on some topics. */
export class CountedFaults<Detail> {
  private readonly faults = new Set<{ left: number; selects(topic: string): boolean; detail: Detail }>();

  /** Returns a function that takes the fault back. */
  add(count: number, topics: TopicSelector | undefined, detail: Detail): () => void {
    const fault = { left: count, selects: predicateOf(topics), detail };
    if (count > 0) this.faults.add(fault);
    return () => void this.faults.delete(fault);
  }

  strike(topic: string): Detail | undefined {
    for (const fault of this.faults) {
      if (!fault.selects(topic)) continue;
      if (--fault.left <= 0) this.faults.delete(fault);
      return fault.detail;
    }
    return undefined;
  }
}

function predicateOf(topics: TopicSelector | undefined): (topic: string) => boolean {
  if (typeof topics !== 'string') return topics ?? (() => true);
  const index = new FilterIndex<true>();
  index.add(topics, true);
  return (topic) => index.match(topic).length > 0;
}
