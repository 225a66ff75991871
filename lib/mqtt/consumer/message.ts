import { randomUUID } from 'node:crypto';
import type { Route } from '../../core/driver.js';
import { Message, type Settlement } from '../../core/message.js';
import { type DeliverySource, MqttDelivery } from '../delivery.js';
import type { InboundPacket } from '../link.js';
import type { MqttHandlerSettings } from '../settings.js';
import { newRecordId } from '../stores/record-id.js';
import type { StoredMessage } from '../stores/retry-store.js';
import type { PendingRetry } from './pending.js';
import { keptProperties } from './properties.js';
import type { Receipt } from './receipt.js';

export type MqttRoute = Route<MqttHandlerSettings, MqttDelivery>;

export interface MessageOwner {
  settle(message: MqttMessage, settlement: Settlement): void;
  release(message: MqttMessage): void;
}

/** What stays the same in every attempt of a message. */
export interface Origin {
  /** Undefined until it is needed, which for most messages is never. */
  id: string | undefined;
  readonly firstReceivedAt: number;
  readonly expiresAt: number | undefined;
}

/** One packet or one record, on its way to one handler. */
export class MqttMessage extends Message<MqttDelivery> implements DeliverySource {
  readonly delivery: MqttDelivery;
  /** Set for as long as the packet's acknowledgement waits for this message. */
  receipt: Receipt | undefined = undefined;
  sibling: MqttMessage | undefined = undefined;
  /** The record that would bring it back after a crash. */
  pending: PendingRetry | undefined = undefined;
  /** What it counts toward `maxQueuedBytes`. */
  weight = 0;
  /** Whether a retry's record or a dead letter is being made of it. */
  isSettling = false;

  constructor(
    private readonly owner: MessageOwner,
    readonly route: MqttRoute,
    readonly packet: InboundPacket,
    readonly attempt: number,
    readonly origin: Origin,
  ) {
    super();
    this.expiresAt = origin.expiresAt;
    this.delivery = new MqttDelivery(this);
  }

  get id(): string {
    return (this.origin.id ??= randomUUID());
  }

  get firstReceivedAt(): number {
    return this.origin.firstReceivedAt;
  }

  get address(): string {
    return this.packet.topic;
  }

  get filter(): string {
    return this.route.settings.topic;
  }

  settle(settlement: Settlement): void {
    this.owner.settle(this, settlement);
  }

  release(): void {
    this.owner.release(this);
  }

  /** The broker's copy is no longer needed for this handler. */
  confirm(): void {
    const { receipt } = this;
    this.receipt = undefined;
    receipt?.confirm();
  }

  /** Under a new id, after `attempts` deliveries. */
  toStored(attempts: number): StoredMessage {
    const { packet, firstReceivedAt, expiresAt } = this;
    const earlier = this.pending?.record;
    return {
      id: newRecordId(),
      messageId: this.id,
      handler: this.route.name,
      topic: packet.topic,
      // A payload is a view of the socket's chunk, all of which it would keep alive.
      body: earlier?.body ?? Buffer.from(packet.payload),
      properties: earlier?.properties ?? keptProperties(packet),
      qos: this.delivery.qos,
      retained: packet.retain,
      expiresAt,
      firstReceivedAt,
      attempts,
    };
  }
}
