import { type Clock, toElapsed } from '../core/clock.js';
import type { Route } from '../core/driver.js';
import { Message, type Precaution, type Settlement } from '../core/message.js';
import { newId, type StoredMessage } from '../store/record.js';
import type { Claim } from '../store/scheduler.js';
import { type DeliverySource, MqttDelivery } from './delivery.js';
import type { Receipt } from './inbox/receipt.js';
import type { InboundPacket } from './link.js';
import { keptProperties, packetOf } from './properties.js';
import type { MqttHandlerSettings } from './settings.js';

export type MqttRoute = Route<MqttHandlerSettings, MqttDelivery>;

export interface MessageOwner {
  precautionFor(message: MqttMessage): Precaution | undefined;
  settle(message: MqttMessage, settlement: Settlement): void;
  postpone(message: MqttMessage, delay: number): void;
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
  static ofClaim(owner: MessageOwner, route: MqttRoute, claim: Claim, clock: Clock): MqttMessage {
    const { record } = claim;
    const origin = { id: record.messageId, firstReceivedAt: record.firstReceivedAt, expiresAt: record.expiresAt };
    const message = new MqttMessage(
      owner,
      route,
      packetOf(record, clock.now()),
      record.attempts + 1,
      origin,
      undefined,
      0,
    );
    message.#claim = claim;
    message.history = record.history;
    message.deadReason = record.deadReason;
    message.dueAt = toElapsed(clock, record.dueAt);
    return message;
  }

  readonly delivery: MqttDelivery;
  #state: 'open' | 'settled' = 'open';
  #receipt: Receipt | undefined;
  #claim: Claim | undefined = undefined;

  /** `weight` is what it counts toward `maxQueuedBytes` until it is settled or released. */
  constructor(
    private readonly owner: MessageOwner,
    readonly route: MqttRoute,
    readonly packet: InboundPacket,
    readonly attempt: number,
    private readonly origin: Origin,
    receipt: Receipt | undefined,
    readonly weight: number,
  ) {
    super();
    this.#receipt = receipt;
    this.expiresAt = origin.expiresAt;
    this.delivery = new MqttDelivery(this);
    receipt?.attach(this);
  }

  get id(): string {
    return (this.origin.id ??= newId());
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

  /** Set for as long as the packet's acknowledgement waits for this message. */
  get receipt(): Receipt | undefined {
    return this.#receipt;
  }

  /** On the record that would bring it back after a crash. */
  get claim(): Claim | undefined {
    return this.#claim;
  }

  /** Whether a record of it, or of its outcome, is stored or on its way. */
  get isTakenCareOf(): boolean {
    return this.#claim !== undefined || this.#state === 'settled';
  }

  override precaution(): Precaution | undefined {
    return this.owner.precautionFor(this);
  }

  settle(settlement: Settlement): void {
    this.#state = 'settled';
    this.owner.settle(this, settlement);
  }

  /** Brings it back later, without counting an attempt. */
  postpone(delay: number): void {
    this.#state = 'settled';
    this.owner.postpone(this, delay);
  }

  release(): void {
    this.owner.release(this);
  }

  /** It is being stored as it is, while it waits for or is in its handler. */
  holdUnder(claim: Claim): void {
    this.#claim = claim;
  }

  /** The broker's copy is no longer needed for this handler. */
  confirm(): void {
    this.takeReceipt()?.confirm();
  }

  /** For one who will confirm it later, and meanwhile need not keep the message in memory. */
  takeReceipt(): Receipt | undefined {
    const receipt = this.#receipt;
    this.#receipt = undefined;
    receipt?.detach(this);
    return receipt;
  }

  /** Under a new id, after `attempts` deliveries. */
  toStored(attempts: number): StoredMessage {
    const { packet, firstReceivedAt, expiresAt } = this;
    const earlier = this.#claim?.record;
    return {
      id: newId(),
      messageId: this.id,
      handler: this.route.name,
      topic: packet.topic,
      body: packet.payload,
      properties: earlier?.properties ?? keptProperties(packet),
      qos: this.delivery.qos,
      retained: packet.retain,
      expiresAt,
      firstReceivedAt,
      attempts,
      replayOf: earlier?.replayOf,
    };
  }
}
