import { randomUUID } from 'node:crypto';
import type { History } from '../core/message.js';

/** A message's headers, and the MQTT 5 properties that a retry or a dead letter keeps. */
export interface KeptProperties {
  readonly userProperties?: Readonly<Record<string, string | string[]>>;
  readonly contentType?: string;
  readonly responseTopic?: string;
  readonly correlationData?: Buffer;
  readonly payloadFormatIndicator?: boolean;
}

export interface StoredMessage {
  /** A random UUID. Each attempt has a new one. */
  readonly id: string;
  /** The message's `delivery.id`. */
  readonly messageId: string;
  readonly handler: string;
  /** The topic or subscription that the original came on. */
  readonly topic: string;
  readonly body: Buffer;
  /** As they arrived on the original. */
  readonly properties: KeptProperties;
  readonly qos: 0 | 1;
  readonly retained: boolean;
  readonly orderingKey?: string;
  /** When the original's message expiry ends, if it had one. */
  readonly expiresAt?: number;
  /** When the original arrived; or when it was published, where the broker says. */
  readonly firstReceivedAt: number;
  /** The deliveries that the handler has had. The next is attempt `attempts + 1`. */
  readonly attempts: number;
  /** The letter that it was last replayed from. */
  readonly replayOf?: string;
}

export interface RetryRecord extends StoredMessage {
  readonly dueAt: number;
  /** Whether a copy is published when it falls due. */
  readonly publishCopy: boolean;
  readonly history: History;
  /** The replica that is to run it, where each replica has a message of its own. */
  readonly replica?: string;
  /** Makes it a dead letter that waits for room on the shelf. */
  readonly deadReason?: string;
  /** The topic that has got that letter already. */
  readonly publishedTo?: string;
}

export interface ShelvedLetter extends StoredMessage {
  readonly reason: string;
  /** Its fraction keeps the letters of one millisecond in order. */
  readonly deadAt: number;
  /** Invalid messages count toward a quota. */
  readonly invalid: boolean;
}

/** What upkeep and listings need of a letter, which a store keeps apart from its body. */
export interface LetterSummary extends Pick<
  ShelvedLetter,
  'id' | 'messageId' | 'handler' | 'topic' | 'attempts' | 'reason' | 'deadAt' | 'invalid'
> {
  /** Of the body. */
  readonly bytes: number;
  /** What it counts toward `maxShelfBytes`. */
  readonly size: number;
  /** The numbers of parts that it was written in, in a store that splits what is too large. */
  readonly parts?: readonly number[];
}

/** The `handler` of a record that the service routes by its topic. */
export const NO_HANDLER = '(no handler)';

/** The fraction of a millisecond that keeps times in order which would otherwise be the same. Over PostgreSQL's microsecond. */
export const ORDER_STEP = 1 / 512;

/** About what a record's own fields take. */
const FIELD_BYTES = 400;

/** As Node makes it, a UUID is a rope of many strings, with eight times the memory. Lowering its case flattens it. */
export function newId(): string {
  return randomUUID().toLowerCase();
}

export function sizeOf({ body, topic, properties }: StoredMessage): number {
  const { userProperties = {}, correlationData } = properties;
  let size = FIELD_BYTES + body.length + topic.length + (correlationData?.length ?? 0);
  for (const [key, value] of Object.entries(userProperties)) size += key.length + String(value).length;
  return size;
}

export function summaryOf(letter: ShelvedLetter): LetterSummary {
  const { id, messageId, handler, topic, attempts, reason, deadAt, invalid, body } = letter;
  const size = sizeOf(letter) + reason.length;
  return { id, messageId, handler, topic, attempts, reason, deadAt, invalid, bytes: body.length, size };
}

/** The message alone, without what made it a retry or a letter. */
export function messageOf(stored: StoredMessage): StoredMessage {
  const { id, messageId, handler, topic, body, properties, qos, retained } = stored;
  const { orderingKey, expiresAt, firstReceivedAt, attempts, replayOf } = stored;
  const facts = { orderingKey, expiresAt, firstReceivedAt, attempts, replayOf };
  return { id, messageId, handler, topic, body, properties, qos, retained, ...facts };
}
