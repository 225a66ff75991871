import type { SubscriptionDefinition } from '../../pubsub/api.js';

export interface MemorySubscriptionDefinition extends SubscriptionDefinition {
  /** The wait after a nack or a lapsed lease, in milliseconds. It doubles each time. */
  readonly retryPolicy?: { readonly minimumBackoff?: number; readonly maximumBackoff?: number };
}

export interface PublishedMessage {
  /** Its full name. */
  readonly topic: string;
  readonly messageId: string;
  readonly data: Buffer;
  readonly attributes: Readonly<Record<string, string>>;
  readonly orderingKey: string;
  /** Milliseconds since the epoch. */
  readonly publishTime: number;
}

export type CallName =
  | 'streamingPull'
  | 'ping'
  | 'pull'
  | 'acknowledge'
  | 'modifyAckDeadline'
  | 'publish'
  | 'createTopic'
  | 'getTopic'
  | 'deleteTopic'
  | 'createSubscription'
  | 'getSubscription'
  | 'deleteSubscription';

/** A call that a client has made. */
export interface Call {
  readonly name: CallName;
  /** The full name of its topic or subscription. */
  readonly resource: string;
  readonly ackIds?: readonly string[];
  /** The new deadline of `modifyAckDeadline`; 0 is a nack. */
  readonly seconds?: number;
  /** How many messages a `publish` carries. */
  readonly messages?: number;
}

export interface SubscriptionStats {
  /** Messages that are not acknowledged yet, leased ones included. */
  readonly unacked: number;
  readonly leased: number;
  readonly streams: number;
}
