import { envelopePattern } from '../../core/codec.js';
import { InvalidMessageError } from '../../core/errors.js';
import { Message } from '../../core/message.js';
import { newId, type StoredMessage } from '../../store/record.js';
import type { ReceivedMessage } from '../api.js';
import { PubSubDelivery } from '../pubsub.delivery.js';
import type { PubSubRoute } from './context.js';
import { REPLAY_OF } from './dead-letter.js';

export type Content = ReceivedMessage['message'];

/** Where a message goes. One that no route takes goes to the subscription's first, with a `fault`. */
export interface Destination {
  readonly route: PubSubRoute;
  readonly fault?: string;
}

/** A Pub/Sub message on its way to a handler, from the service or from the store. */
export abstract class PubSubMessage extends Message<PubSubDelivery> {
  readonly delivery: PubSubDelivery;

  constructor(
    readonly content: Content,
    private readonly destination: Destination,
    attempt: number,
  ) {
    super();
    this.delivery = new ContentDelivery(attempt, this);
  }

  get route(): PubSubRoute {
    return this.destination.route;
  }

  /** Read only for a body that looks like Nest's envelope, which may name the pattern or the topic. */
  get address(): string {
    const { pattern, settings } = this.route;
    const topic = settings.isRouted ? undefined : settings.createWithTopic?.topic;
    return topic !== undefined && envelopePattern(this.delivery.body) === topic ? topic : pattern;
  }

  deliver(): void {
    const { route, fault } = this.destination;
    if (fault === undefined) route.deliver(this);
    else route.reject(this, new InvalidMessageError(fault));
  }

  /** Under a new id, after `attempts` deliveries. */
  toStored(attempts: number): StoredMessage {
    const { id: messageId, subscription: topic, body, headers, orderingKey, publishTime } = this.delivery;
    const ids = { id: newId(), messageId, handler: this.route.name, topic };
    const content = { body, properties: { userProperties: headers }, orderingKey, qos: 1, retained: false } as const;
    return { ...ids, ...content, firstReceivedAt: publishTime.getTime(), attempts };
  }
}

export function contentOf({ messageId, body, properties, orderingKey = '', firstReceivedAt }: StoredMessage): Content {
  const publishTime = { seconds: Math.floor(firstReceivedAt / 1000), nanos: (firstReceivedAt % 1000) * 1e6 };
  const attributes = (properties.userProperties ?? {}) as Content['attributes'];
  return { messageId, data: body, attributes, orderingKey, publishTime };
}

class ContentDelivery extends PubSubDelivery {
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
    const { attributes, messageId } = this.#message.content;
    return attributes[REPLAY_OF] || messageId;
  }

  get subscription(): string {
    return this.#message.route.settings.subscription;
  }

  get body(): Buffer {
    const { data } = this.#message.content;
    // The decoder leaves an absent body as an empty array.
    return data.length > 0 ? data : Buffer.alloc(0);
  }

  get headers(): Readonly<Record<string, string>> {
    const { attributes } = this.#message.content;
    if (!Object.hasOwn(attributes, REPLAY_OF)) return attributes;
    // A handler that passes its headers on must not give its id to a new message.
    const { [REPLAY_OF]: _id, ...own } = attributes;
    return own;
  }

  get orderingKey(): string | undefined {
    return this.#message.content.orderingKey || undefined;
  }

  get publishTime(): Date {
    const time = this.#message.content.publishTime;
    return new Date(time ? Number(time.seconds) * 1000 + Math.floor(time.nanos / 1e6) : 0);
  }

  get signal(): AbortSignal {
    return this.#message.signal;
  }
}
