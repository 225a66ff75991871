// @ts-expect-error qlobber has no types.
import qlobber from 'qlobber';
import type { PublishProperties } from '../link.js';

const MAX_BYTES = 0xffff;
const SHARE_PREFIX = '$share/';
/** MQTT forbids U+0000 and lone surrogates, and lets a broker disconnect for the others, as Mosquitto does. */
const FORBIDDEN = /[\p{Cc}\p{Cs}\p{Noncharacter_Code_Point}]/u;
const WILDCARD = /[+#]/;

/** Why MQTT cannot carry this as a string, if it cannot. Like the other faults, a clause that begins with "it". */
export function textFault(text: string): string | undefined {
  if (typeof text !== 'string') return 'it is not text';
  const character = FORBIDDEN.exec(text)?.[0].codePointAt(0);
  if (character !== undefined) {
    return `it holds the character U+${character.toString(16).toUpperCase().padStart(4, '0')}, which MQTT does not allow`;
  }
  const isTooLong = text.length * 3 > MAX_BYTES && Buffer.byteLength(text) > MAX_BYTES;
  return isTooLong ? 'it is longer than the 65,535 bytes that MQTT allows' : undefined;
}

/** Why nothing can be published to this topic, if so. */
export function topicFault(topic: string): string | undefined {
  if (topic === '') return 'it is empty';
  return textFault(topic) ?? (isWildcard(topic) ? "it holds '+' or '#', which only a filter may" : undefined);
}

/** Why this cannot be subscribed to, if so. It may have a `$share/<group>/` prefix. */
export function filterFault(subscription: string): string | undefined {
  const fault = textFault(subscription);
  if (fault) return fault;
  const { group, filter } = splitShare(subscription);
  if (group !== undefined && (group === '' || isWildcard(group) || filter === '')) {
    return "it is not of the form $share/<group>/<filter>, with no '+' or '#' in the group";
  }
  if (filter === '') return 'it is empty';
  const levels = filter.split('/');
  if (levels.some((level) => level.length > 1 && isWildcard(level))) {
    return "it has '+' or '#' inside a level, and each must be a whole level";
  }
  return levels.slice(0, -1).includes('#') ? "it has '#' before its last level" : undefined;
}

export function isWildcard(filter: string): boolean {
  return WILDCARD.test(filter);
}

/** Takes the `$share/<group>/` prefix off a subscription. */
export function splitShare(subscription: string): { group: string | undefined; filter: string } {
  if (!subscription.startsWith(SHARE_PREFIX)) return { group: undefined, filter: subscription };
  const [, group, ...levels] = subscription.split('/');
  return { group, filter: levels.join('/') };
}

/** Why these cannot be user properties, if so. It names the header and never quotes its value. */
export function headersFault(headers: Readonly<Record<string, unknown>>): string | undefined {
  for (const [name, value] of Object.entries(headers)) {
    const nameFault = textFault(name);
    if (nameFault) return `a header's name is not valid: ${nameFault}`;
    for (const text of Array.isArray(value) ? value : [value]) {
      const fault = textFault(text as string);
      if (fault) return `header '${name}' is not valid: ${fault}`;
    }
  }
  return undefined;
}

/** Why a PUBLISH cannot carry these, if so. */
export function propertiesFault(properties: PublishProperties): string | undefined {
  const { contentType, responseTopic, correlationData, userProperties } = properties;
  const typeFault = contentType === undefined ? undefined : textFault(contentType);
  if (typeFault) return `contentType is not valid: ${typeFault}`;
  const responseFault = responseTopic === undefined ? undefined : topicFault(responseTopic);
  if (responseFault) return `responseTopic is not valid: ${responseFault}`;
  if (correlationData !== undefined && !(Buffer.isBuffer(correlationData) && correlationData.length <= MAX_BYTES)) {
    return 'correlationData is not valid: give at most 65,535 bytes';
  }
  return userProperties && headersFault(userProperties);
}

interface Trie<T> {
  add(filter: string, value: T): void;
  remove(filter: string, value: T): void;
  match(topic: string): T[];
}

function newTrie<T>(): Trie<T> {
  return new qlobber.Qlobber({
    separator: '/',
    wildcard_one: '+',
    wildcard_some: '#',
    match_empty_levels: true,
    max_words: Infinity,
  });
}

/** Finds the values whose filters match a topic. Filters are valid, and have no `$share` prefix. */
export class FilterIndex<T> {
  // A filter that begins with a wildcard does not match a topic that begins with '$'.
  private readonly ordinary = newTrie<T>();
  private readonly reserved = newTrie<T>();

  add(filter: string, value: T): void {
    this.trieOf(filter).add(filter, value);
  }

  remove(filter: string, value: T): void {
    this.trieOf(filter).remove(filter, value);
  }

  /** A value comes once for each time that it was added under a matching filter. */
  match(topic: string): T[] {
    return this.trieOf(topic).match(topic);
  }

  private trieOf(name: string): Trie<T> {
    return name.startsWith('$') ? this.reserved : this.ordinary;
  }
}
