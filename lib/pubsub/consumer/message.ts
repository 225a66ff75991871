import { envelopePattern } from '../../core/codec.js';
import { Message, type Settlement } from '../../core/message.js';
import type { ReceivedMessage } from '../api.js';
import { PubSubDelivery } from '../pubsub.delivery.js';
import { REPLAY_OF } from './dead-letter.js';
import type { Lease } from './lease.js';

/** A dead-letter policy allows few attempts, which a short backoff would spend in seconds. */
const BACKOFF_UNDER_POLICY = 10_000;

export interface MessageOwner {
  begin(message: PubSubMessage): boolean;
  settle(message: PubSubMessage, settlement: Settlement): void;
  release(message: PubSubMessage): void;
}

export class PubSubMessage extends Message<PubSubDelivery> {
  readonly delivery: PubSubDelivery;
  hasBegun = false;
  /** On an exactly-once subscription a delivery counts only once an extension has succeeded. */
  isConfirmed = true;
  /** Why no route takes it. */
  fault: string | undefined = undefined;

  constructor(
    readonly lease: Lease,
    readonly received: ReceivedMessage,
    /** When `maxLease` is over. */
    public leaseEndsAt: number,
    private readonly owner: MessageOwner,
  ) {
    super();
    this.delivery = new ReceivedDelivery(received.deliveryAttempt || lease.attempts + 1, this);
    this.history = lease.history;
    if (lease.dueAt !== Infinity) this.dueAt = lease.dueAt;
    if (received.deliveryAttempt > 0) this.defaultBackoff = BACKOFF_UNDER_POLICY;
  }

  /** Read only for a body that looks like Nest's envelope, which may name the pattern or the topic. */
  get address(): string {
    const { pattern, settings } = this.lease.route;
    const topic = settings.isRouted ? undefined : settings.createWithTopic?.topic;
    return topic !== undefined && envelopePattern(this.delivery.body) === topic ? topic : pattern;
  }

  override begin(): boolean {
    return this.owner.begin(this);
  }

  settle(settlement: Settlement): void {
    this.owner.settle(this, settlement);
  }

  release(): void {
    this.owner.release(this);
  }
}

class ReceivedDelivery extends PubSubDelivery {
  // Hidden, so that logging or serialising a delivery does not walk into the transport.
  readonly #message: PubSubMessage;

  constructor(
    readonly attempt: number,
    message: PubSubMessage,
  ) {
    super();
    this.#message = message;
  }

  get id(): string {
    return this.#message.received.message.attributes[REPLAY_OF] || this.#message.lease.id;
  }

  get subscription(): string {
    return this.#message.lease.route.settings.subscription;
  }

  get body(): Buffer {
    const { data } = this.#message.received.message;
    // The decoder leaves an absent body as an empty array.
    return data.length > 0 ? data : Buffer.alloc(0);
  }

  get headers(): Readonly<Record<string, string>> {
    const { attributes } = this.#message.received.message;
    if (!Object.hasOwn(attributes, REPLAY_OF)) return attributes;
    // A handler that passes its headers on must not give its id to a new message.
    const { [REPLAY_OF]: _id, ...own } = attributes;
    return own;
  }

  get orderingKey(): string | undefined {
    return this.#message.received.message.orderingKey || undefined;
  }

  get publishTime(): Date {
    const time = this.#message.received.message.publishTime;
    return new Date(time ? Number(time.seconds) * 1000 + Math.floor(time.nanos / 1e6) : 0);
  }

  get signal(): AbortSignal {
    return this.#message.signal;
  }
}
