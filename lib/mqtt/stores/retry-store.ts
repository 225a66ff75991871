import type { Clock } from '../../core/clock.js';
import type { OutcomesError } from '../../core/errors.js';
import type { History } from '../../core/message.js';

/** The MQTT 5 properties that a retry or a dead letter keeps. */
export interface KeptProperties {
  readonly userProperties?: Readonly<Record<string, string | string[]>>;
  readonly contentType?: string;
  readonly responseTopic?: string;
  readonly correlationData?: Buffer;
  readonly payloadFormatIndicator?: boolean;
}

export interface StoredMessage {
  /** From `newRecordId`. Each attempt has a new one. */
  readonly id: string;
  /** The message's `delivery.id`. A record of release 0.1 has none, and its own id stands in. */
  readonly messageId?: string;
  readonly handler: string;
  /** The topic that the original came on. */
  readonly topic: string;
  readonly body: Buffer;
  /** As they arrived on the original. */
  readonly properties: KeptProperties;
  readonly qos: 0 | 1;
  readonly retained: boolean;
  /** When the original's message expiry ends, if it had one. */
  readonly expiresAt?: number;
  readonly firstReceivedAt: number;
  /** The deliveries that the handler has had. The next is attempt `attempts + 1`. */
  readonly attempts: number;
}

export function messageIdOf({ id, messageId = id }: StoredMessage): string {
  return messageId;
}

export interface RetryRecord extends StoredMessage {
  readonly dueAt: number;
  /** Whether a copy is published when it falls due. */
  readonly publishCopy: boolean;
  readonly history: History;
}

export interface ShelvedLetter extends StoredMessage {
  readonly reason: string;
  readonly deadAt: number;
  /** Invalid messages count toward a quota. */
  readonly invalid: boolean;
}

export interface StoreContext {
  /** The `storePrefix`, which the replicas of a service share. */
  readonly prefix: string;
  /** This replica's client id. */
  readonly owner: string;
  readonly clock: Clock;
  readonly report: (error: OutcomesError) => void;
}

export interface RecordHolder {
  /** Whether this process has the handler. A record that no replica takes is shelved after a long grace. */
  serves(handler: string): boolean;
  /** Whether this process holds the record already. */
  holds(id: string): boolean;
  /** Whether it is at `maxPending` or `maxPendingBytes`, and so should adopt nothing for now. */
  isFull(): boolean;
  /** These records are now this process's to run: recovered, adopted from a replica that is gone, or replayed. */
  take(records: readonly RetryRecord[]): void;
  /** The store has lost its data: `park` every held record again. */
  storeLost(): void;
}

/**
 * Where waiting MQTT retries and shelved dead letters are kept.
 * A write resolves once it is confirmed, and otherwise rejects in bounded time; the caller repeats it.
 */
export interface RetryStore {
  /** Connects, and proves that records can be written and read back. */
  open(context: StoreContext): Promise<void>;
  /** Hands over this owner's records, and from then on any that it adopts or that are replayed. */
  watch(holder: RecordHolder): void;
  park(record: RetryRecord): Promise<void>;
  /** Asked when a record falls due. False if another replica has taken it or it was removed. */
  claim(record: RetryRecord): Promise<boolean>;
  clear(record: RetryRecord): Promise<void>;
  /** `isPublished` says that the letter has gone to a topic as well. */
  shelve(letter: ShelvedLetter, isPublished?: boolean): Promise<void>;
  /** What is wrong with the store now, if anything. */
  problem(): string | undefined;
  /** Gives up this owner's records, so that other replicas may adopt them, and disconnects in bounded time. */
  close(): Promise<void>;
}

/** The `handler` of a record that the service routes by its topic. */
export const NO_HANDLER = '(no handler)';
