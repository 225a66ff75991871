/** The calls of `google.pubsub.v1` that the transport makes. Every name is a full resource name. */
export interface PubSubApi {
  readonly projectId: string;
  /** For error messages. */
  readonly endpoint: string;
  streamingPull(request: StreamRequest, listener: StreamListener): PullStream;
  /** Like every call here it is made once, with a deadline, and rejects with an `ApiError`. */
  acknowledge(subscription: string, ackIds: readonly string[]): Promise<void>;
  modifyAckDeadline(subscription: string, ackIds: readonly string[], seconds: number): Promise<void>;
  /** Resolves to the message ids. */
  publish(topic: string, messages: readonly OutgoingMessage[]): Promise<string[]>;
  createTopic(topic: string): Promise<void>;
  createSubscription(subscription: SubscriptionDefinition): Promise<void>;
  close(): Promise<void>;
  /** Google's `PubSub` client. */
  unwrap(): unknown;
}

/** `clientOptions` are those of Google's `PubSub` constructor. */
export type PubSubConnector = (clientOptions: Readonly<Record<string, unknown>>) => Promise<PubSubApi>;

export interface ApiError extends Error {
  /** The gRPC status. */
  readonly code: number;
  /** On an exactly-once subscription, why each failed ack id failed. */
  readonly ackIdFailures?: Readonly<Record<string, string>>;
}

export interface StreamRequest {
  readonly subscription: string;
  readonly clientId: string;
  readonly streamAckDeadlineSeconds: number;
  readonly maxOutstandingMessages: number;
  readonly maxOutstandingBytes: number;
}

export interface StreamListener {
  /** The service has accepted the stream. At most once, before any `data`. */
  opened(): void;
  /** A response; one with no messages answers a ping. */
  data(response: StreamResponse): void;
  /** Once, unless `cancel` came first. A stream that the service ends cleanly has code 0. */
  ended(error: ApiError): void;
}

export interface PullStream {
  /** Writes an empty request. */
  ping(): void;
  cancel(): void;
}

export interface StreamResponse {
  readonly receivedMessages: readonly ReceivedMessage[];
  readonly subscriptionProperties?: {
    readonly exactlyOnceDeliveryEnabled?: boolean;
    readonly messageOrderingEnabled?: boolean;
  } | null;
}

export interface ReceivedMessage {
  readonly ackId: string;
  /** 0 without a dead-letter policy. */
  readonly deliveryAttempt: number;
  readonly message: {
    readonly messageId: string;
    /** A slice of the whole response: keeping it keeps the batch. */
    readonly data: Buffer;
    readonly attributes: Readonly<Record<string, string>>;
    readonly orderingKey: string;
    /** `Number(seconds)` reads it. */
    readonly publishTime: { readonly seconds: number | string | { toString(): string }; readonly nanos: number } | null;
  };
}

export interface OutgoingMessage {
  readonly data: Buffer;
  readonly attributes?: Readonly<Record<string, string>>;
  readonly orderingKey?: string;
}

export interface SubscriptionDefinition {
  readonly name: string;
  readonly topic: string;
  readonly ackDeadlineSeconds?: number;
  readonly enableMessageOrdering?: boolean;
  readonly enableExactlyOnceDelivery?: boolean;
  readonly filter?: string;
  /** With no `ttl` in it, the subscription never expires. */
  readonly expirationPolicy?: Record<string, never>;
  readonly deadLetterPolicy?: { readonly deadLetterTopic: string; readonly maxDeliveryAttempts: number };
}
