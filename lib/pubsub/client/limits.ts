import { safeText } from '../../core/safe-text.js';
import type { OutgoingMessage } from '../api.js';

/** The service's fixed limits. Google's emulator enforces few of them. */
export const LIMITS = {
  publishRequestBytes: 10_000_000,
  publishRequestMessages: 1000,
  attributes: 100,
  attributeKeyBytes: 256,
  attributeValueBytes: 1024,
  orderingKeyBytes: 1024,
  /** Of one Acknowledge or ModifyAckDeadline request. */
  ackRequestBytes: 512 * 1024,
  /** Of a stream or a subscription. One message's deadline can be set as low as 0. */
  minAckDeadlineSeconds: 10,
  maxAckDeadlineSeconds: 600,
  minDeliveryAttempts: 5,
  maxDeliveryAttempts: 100,
  filterBytes: 256,
} as const;

/** Upper bounds of protobuf's tags and lengths. */
const MESSAGE_FRAMING = 13;
const ATTRIBUTE_FRAMING = 9;

/** At least what the message adds to a request. */
export function messageBytes({ data, attributes, orderingKey }: OutgoingMessage): number {
  let bytes = MESSAGE_FRAMING + data.length + (orderingKey ? Buffer.byteLength(orderingKey) : 0);
  for (const key in attributes) {
    bytes += ATTRIBUTE_FRAMING + Buffer.byteLength(key) + Buffer.byteLength(attributes[key]);
  }
  return bytes;
}

/** Why the service would refuse this attribute. The value is never quoted. */
export function attributeFault(key: string, value: unknown): string | undefined {
  const problem = attributeProblem(key, value);
  return problem && `the attribute '${safeText(key.slice(0, 64))}' ${problem}`;
}

function attributeProblem(key: string, value: unknown): string | undefined {
  if (key === '') return 'has an empty key';
  if (Buffer.byteLength(key) > LIMITS.attributeKeyBytes) return `has a key over ${LIMITS.attributeKeyBytes} bytes`;
  // Google's own clients publish their trace context under `googclient_`.
  if (key.startsWith('goog') && !key.startsWith('googclient_')) return "starts with 'goog', which Google reserves";
  if (typeof value !== 'string') return 'must be one string';
  if (Buffer.byteLength(value) <= LIMITS.attributeValueBytes) return undefined;
  return `has a value over ${LIMITS.attributeValueBytes} bytes`;
}

/** Why the service would refuse this message, and with it every other in its request. */
export function messageFault(message: OutgoingMessage): string | undefined {
  const { data, attributes, orderingKey = '' } = message;
  let count = 0;
  for (const key in attributes) {
    const fault = attributeFault(key, attributes[key]);
    if (fault) return fault;
    count++;
  }
  if (count > LIMITS.attributes) return `it has ${count} attributes, and Pub/Sub allows ${LIMITS.attributes}`;
  if (count === 0 && data.length === 0) return 'Pub/Sub needs a body or at least one attribute';
  if (typeof orderingKey !== 'string') return 'the ordering key must be a string';
  if (orderingKey !== '' && Buffer.byteLength(orderingKey) > LIMITS.orderingKeyBytes) {
    return `the ordering key is over ${LIMITS.orderingKeyBytes} bytes`;
  }
  const bytes = messageBytes(message);
  if (bytes <= LIMITS.publishRequestBytes) return undefined;
  return `it has ${bytes} bytes, and Pub/Sub allows ${LIMITS.publishRequestBytes}`;
}
