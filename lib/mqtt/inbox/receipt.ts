import { digest } from '../../core/digest.js';
import type { InboundPacket } from '../link.js';
import type { MqttMessage } from '../message.js';

export interface ReceiptHolder {
  finished(receipt: Receipt): void;
}

/** One packet that awaits its acknowledgement, until the outcome of every handler that got it is safe. */
export class Receipt {
  /** Undefined once nothing would bring the packet back: its session is gone. */
  holder: ReceiptHolder | undefined = undefined;
  /** When it finished, if it then had to wait behind one that had not. */
  blockedSince: number | undefined = undefined;
  readonly packetId: number;
  private readonly topic: string;
  /** The payload, or its digest. */
  private content: Buffer | string;
  /** The messages that were made of it and have no outcome yet. Nearly always there is one, which is not worth an array. */
  private messages: MqttMessage | MqttMessage[] | undefined = undefined;
  /** It starts at 1 for the routing itself, since a handler may finish before the next has its message. */
  private open = 1;
  private confirmed = 0;

  /** Its times are on the scale of `elapsed`. */
  constructor(
    packet: InboundPacket,
    readonly receivedAt: number,
  ) {
    this.packetId = packet.messageId ?? 0;
    this.topic = packet.topic;
    this.content = packet.payload;
  }

  get isFinished(): boolean {
    return this.open === 0;
  }

  /** Whether one of its handlers is done with it, so that a redelivery would repeat work. */
  get hasFinishedWork(): boolean {
    return this.isFinished || this.confirmed > 1;
  }

  attach(message: MqttMessage): void {
    this.open++;
    this.messages = this.messages ? [this.messages, message].flat() : message;
  }

  /** Lets go of a message, and goes on waiting for its `confirm`. */
  detach(message: MqttMessage): void {
    this.messages = this.messages === message ? undefined : this.unsafeMessages().filter((other) => other !== message);
  }

  /** One of those that it waits for is safe. */
  confirm(): void {
    this.confirmed++;
    if (--this.open === 0) this.holder?.finished(this);
  }

  unsafeMessages(): MqttMessage[] {
    return [this.messages ?? []].flat();
  }

  /** Lets go of the payload, which no byte limit counts once its handlers are done. */
  shrink(): void {
    if (typeof this.content !== 'string') this.content = digest(this.content);
  }

  isRedeliveredAs({ dup, topic, payload }: InboundPacket): boolean {
    if (!dup || topic !== this.topic) return false;
    return typeof this.content === 'string' ? this.content === digest(payload) : this.content.equals(payload);
  }
}
