import Denque from 'denque';
import type { IClientOptions } from 'mqtt';
import type { IPubackPacket, IPubcompPacket, IPubrecPacket } from 'mqtt-packet';
import { describeError } from '../../../core/errors.js';
import type { BrokerFeatures, LinkError, OutboundPacket, PublishCallback } from '../../link.js';
import { Reason, refusal } from '../link-errors.js';
import { publishRefusal, sendableProperties, sizeRefusal } from '../publish-rules.js';
import type { Reply } from './broker-replies.js';
import type { Wire } from './wire.js';

/** Packet ids up to this one are the outbox's, and those above it the mqtt.js client's. */
const LAST_OUTBOX_ID = 0x7fff;
/** Where the broker names no Receive Maximum, as on MQTT 3.1.1. */
const DEFAULT_WINDOW = 1000;
/** Mosquitto's default, beyond which it discards QoS 2 messages; on MQTT 3.1.1 it has no way to say so. */
const DEFAULT_QOS2_WINDOW = 20;

export class ClientPacketIds implements NonNullable<IClientOptions['messageIdProvider']> {
  private last = LAST_OUTBOX_ID;

  allocate(): number {
    return (this.last = this.last === 0xffff ? LAST_OUTBOX_ID + 1 : this.last + 1);
  }

  getLastAllocated(): number {
    return this.last;
  }

  register(): boolean {
    return true;
  }

  deallocate(): void {}

  clear(): void {}
}

interface Publish {
  readonly packet: OutboundPacket;
  readonly done: PublishCallback;
  reasonCode: number;
}

/** The publishes of one link: in order, and no more at once than the broker's Receive Maximum. */
export class Outbox {
  private readonly waiting = new Denque<Publish>();
  private readonly inFlight = new Map<number, Publish>();
  private readonly window: number;
  private readonly qos2Window: number;
  private lastId = 0;
  private isSending = false;

  constructor(
    private readonly wire: Pick<Wire, 'encode' | 'write' | 'isOpen'>,
    private readonly features: BrokerFeatures,
    receiveMaximum: number | undefined,
    private readonly explain: (reply: Reply) => string,
  ) {
    this.window = Math.min(receiveMaximum ?? DEFAULT_WINDOW, LAST_OUTBOX_ID);
    this.qos2Window = receiveMaximum === undefined ? DEFAULT_QOS2_WINDOW : this.window;
  }

  publish(packet: OutboundPacket, done: PublishCallback): void {
    const refused = publishRefusal(packet, this.features);
    if (refused) return done(refused, 0);
    this.waiting.push({ packet, done, reasonCode: Reason.success });
    this.sendWaiting();
  }

  /** False for a reply to something that the mqtt.js client sent. */
  confirm(reply: IPubackPacket | IPubrecPacket | IPubcompPacket): boolean {
    const { cmd, messageId = 0, reasonCode = Reason.success } = reply;
    const publish = this.inFlight.get(messageId);
    if (!publish) return messageId <= LAST_OUTBOX_ID;
    const isRefused = reasonCode >= Reason.unspecified;
    if (cmd !== 'pubcomp') publish.reasonCode = reasonCode;
    if (cmd === 'pubrec' && !isRefused) {
      this.wire.write(this.wire.encode({ cmd: 'pubrel', messageId, reasonCode: Reason.success }));
      return true;
    }
    this.inFlight.delete(messageId);
    if (isRefused) publish.done(refusal(`the broker refused it: ${this.explain(reply)}`, reasonCode), reasonCode);
    else publish.done(undefined, publish.reasonCode);
    this.sendWaiting();
    return true;
  }

  /** In the order in which they were published. */
  failAll(error: LinkError): void {
    const unconfirmed = [...this.inFlight.values(), ...this.waiting.toArray()];
    this.inFlight.clear();
    this.waiting.clear();
    for (const { done } of unconfirmed) done(error, 0);
  }

  private sendWaiting(): void {
    // A callback may publish.
    if (this.isSending) return;
    this.isSending = true;
    try {
      for (let next = this.waiting.peekFront(); next && this.hasRoomFor(next); next = this.waiting.peekFront()) {
        this.waiting.shift();
        this.send(next);
      }
    } finally {
      this.isSending = false;
    }
  }

  private hasRoomFor({ packet: { qos } }: Publish): boolean {
    return (qos === 0 || this.inFlight.size < (qos === 1 ? this.window : this.qos2Window)) && this.wire.isOpen;
  }

  private send(publish: Publish): void {
    const { topic, payload, qos, retain } = publish.packet;
    const messageId = qos === 0 ? 0 : this.nextId();
    const properties = sendableProperties(publish.packet.properties, this.features);
    let bytes: Buffer;
    try {
      bytes = this.wire.encode({ cmd: 'publish', topic, payload, qos, retain, dup: false, messageId, properties });
    } catch (error) {
      return publish.done(refusal(`it cannot be encoded: ${describeError(error)}`), 0);
    }
    const tooLarge = sizeRefusal(bytes.length, this.features);
    if (tooLarge) return publish.done(tooLarge, 0);
    if (qos === 0) return this.wire.write(bytes, (error) => publish.done(error, Reason.success));
    this.inFlight.set(messageId, publish);
    this.wire.write(bytes);
  }

  private nextId(): number {
    do this.lastId = (this.lastId % LAST_OUTBOX_ID) + 1;
    while (this.inFlight.has(this.lastId));
    return this.lastId;
  }
}
