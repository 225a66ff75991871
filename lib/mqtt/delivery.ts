import { MqttContext } from '@nestjs/microservices';
import type { Delivery, Headers } from '../core/delivery.js';
import { headersOf } from './properties.js';
import type { InboundPacket } from './link.js';

/** What a delivery is a view of. */
export interface DeliverySource {
  readonly packet: InboundPacket;
  /** The handler's topic or filter. */
  readonly filter: string;
  readonly id: string;
  readonly attempt: number;
  readonly firstReceivedAt: number;
  readonly expiresAt: number | undefined;
  readonly signal: AbortSignal;
}

/** What `@Ctx()` gives an MQTT handler. A handler written for Nest's `MqttContext` runs on it unchanged. */
export class MqttDelivery extends MqttContext implements Delivery {
  /** 1 on the first delivery. */
  readonly attempt: number;
  /** The topic that the original came on, also in a retry. */
  readonly topic: string;
  /** The bytes as they arrived. */
  readonly body: Buffer;

  // Truly private, so that logging a delivery does not print the whole transport.
  readonly #source: DeliverySource;
  #headers: Headers | undefined;
  #params: readonly string[] | undefined;

  constructor(source: DeliverySource) {
    const { packet } = source;
    super([packet.topic, packet]);
    this.#source = source;
    this.attempt = source.attempt;
    this.topic = packet.topic;
    this.body = packet.payload;
  }

  /** The same in every retry and replay. MQTT has no id, so one that the broker itself sends again gets a new one. */
  get id(): string {
    return this.#source.id;
  }

  /** The user properties, and in a retry `x-retry-count`. A property that is repeated is an array. */
  get headers(): Headers {
    return (this.#headers ??= headersOf(this.#source.packet));
  }

  /** What each `+` of the filter matched, and then all that `#` matched, as one string. */
  get params(): readonly string[] {
    return (this.#params ??= wildcardLevels(this.#source.filter, this.topic));
  }

  /** The lower of the publisher's QoS and the subscription's. */
  get qos(): 0 | 1 {
    return this.#source.packet.qos === 0 ? 0 : 1;
  }

  /** Whether the original was a retained message that the broker replayed. */
  get retained(): boolean {
    return this.#source.packet.retain;
  }

  /** When the original arrived, also in a retry. */
  get firstReceivedAt(): Date {
    return new Date(this.#source.firstReceivedAt);
  }

  /** When the publisher's message expiry ends, if it set one. No run starts after that. */
  get expiresAt(): Date | undefined {
    const { expiresAt } = this.#source;
    return expiresAt === undefined ? undefined : new Date(expiresAt);
  }

  /** Aborts on a timeout or a forced shutdown, and when an interceptor stops waiting for the handler. */
  get signal(): AbortSignal {
    return this.#source.signal;
  }
}

function wildcardLevels(filter: string, topic: string): string[] {
  const levels = topic.split('/');
  return filter.split('/').flatMap((level, index) => {
    if (level === '#') return levels.slice(index).join('/');
    return level === '+' ? levels.slice(index, index + 1) : [];
  });
}
