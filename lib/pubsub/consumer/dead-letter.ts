import { type DeadLetterFacts, deadLetterHeaders } from '../../core/dead-letter.js';
import type { OutgoingMessage } from '../api.js';
import { attributeFault, messageFault } from '../client/limits.js';

/** An attribute that only the service may set, one that starts with `goog`, is kept under a prefix. */
export function publishableAttributes(attributes: Readonly<Record<string, string>>): [string, string][] {
  return Object.entries(attributes).map(([key, value]) => [
    attributeFault(key, value) ? `x-original-${key}` : key,
    value,
  ]);
}

/** The letter for a message. Where the service's limits leave no room for all that we add, the reason gives way last. */
export function deadLetterOf(original: Required<OutgoingMessage>, facts: DeadLetterFacts): OutgoingMessage {
  const own = publishableAttributes(original.attributes);
  const added = Object.entries(deadLetterHeaders(facts));
  for (let count = added.length; ; count--) {
    const attributes = Object.fromEntries([...own, ...added.slice(0, count)]) as Record<string, string>;
    const letter = { ...original, attributes };
    if (count === 0 || !messageFault(letter)) return letter;
  }
}
