import { DEAD_LETTER_HEADERS, type DeadLetterFacts, deadLetterHeaders } from '../../core/dead-letter.js';
import type { OutgoingMessage } from '../api.js';
import { attributeFault, messageFault } from '../client/limits.js';
import type { PubSubDelivery } from '../pubsub.delivery.js';

/** On a replayed letter, the id of its original. */
export const REPLAY_OF = 'x-replay-of';

const OUR_ATTRIBUTES: readonly string[] = Object.values(DEAD_LETTER_HEADERS);
const SERVICE_PREFIX = 'CloudPubSubDeadLetterSource';

type Attribute = [key: string, value: string];

/** An attribute that only the service may set, one that starts with `goog`, is kept under a prefix. */
function publishableAttributes(attributes: Readonly<Record<string, string>>): Attribute[] {
  return Object.entries(attributes).map(([key, value]) => [
    attributeFault(key, value) ? `x-original-${key}` : key,
    value,
  ]);
}

/** The letter for a message. Where the service's limits leave no room for all that we add, the reason gives way last. */
export function deadLetterOf(original: Required<OutgoingMessage>, facts: DeadLetterFacts): OutgoingMessage {
  return withAttributes(original, publishableAttributes(original.attributes), Object.entries(deadLetterHeaders(facts)));
}

/** The message that a letter was made of, marked with its id. */
export function originalOf({ id, body, headers, orderingKey }: PubSubDelivery): OutgoingMessage {
  const own = publishableAttributes(headers).filter(
    ([key]) => !OUR_ATTRIBUTES.includes(key) && !key.startsWith(SERVICE_PREFIX),
  );
  const originalId = headers[DEAD_LETTER_HEADERS.id] ?? id;
  return withAttributes({ data: body, orderingKey }, own, [[REPLAY_OF, originalId]]);
}

/** With all of `own`, and as many of `added` as fit. */
function withAttributes(message: OutgoingMessage, own: Attribute[], added: Attribute[]): OutgoingMessage {
  for (let count = added.length; ; count--) {
    const fitted = { ...message, attributes: Object.fromEntries([...own, ...added.slice(0, count)]) };
    if (count === 0 || !messageFault(fitted)) return fitted;
  }
}
