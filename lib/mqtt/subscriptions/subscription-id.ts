import { createHash } from 'node:crypto';

const MAX_ID = 268_435_455;
/** Each level doubles the filters that could have matched a topic. */
const MAX_LEVELS = 12;

export function sharedFilter(filter: string, group: string | undefined): string {
  return group === undefined ? filter : `$share/${group}/${filter}`;
}

/** Derived from the filter, because a resumed session delivers under the ids that an earlier process gave. */
export function subscriptionId(filter: string): number {
  return (createHash('sha256').update(filter).digest().readUInt32BE() % MAX_ID) + 1;
}

/** MQTT cannot list a session's subscriptions, but few filters match a topic, and the id tells which one did. */
export function filterWithId(id: number, topic: string, groups: Iterable<string | undefined>): string | undefined {
  const levels = topic.split('/');
  const filters = ['#'];
  let prefixes = [''];
  for (const level of levels.slice(0, MAX_LEVELS)) {
    prefixes = prefixes.flatMap((prefix) => [`${prefix}${level}/`, `${prefix}+/`]);
    filters.push(...prefixes.map((prefix) => `${prefix}#`));
  }
  filters.push(topic, ...prefixes.map((prefix) => prefix.slice(0, -1)));
  return [...groups]
    .flatMap((group) => filters.map((filter) => sharedFilter(filter, group)))
    .find((filter) => subscriptionId(filter) === id);
}
