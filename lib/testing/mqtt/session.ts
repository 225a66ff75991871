import Denque from 'denque';
import type { Clock, Timer } from '../../core/clock.js';
import type { InboundPacket } from '../../mqtt/link.js';
import { type Outgoing, packetOf } from './message.js';

/** The connection of a session. */
export interface Receiver {
  readonly protocolVersion: 4 | 5;
  /** How many messages may be unacknowledged. */
  readonly window: number;
  /** False for a packet that is too large for it. */
  receive(packet: InboundPacket): boolean;
}

/** What the broker owes one client id, connected or not. */
export class Session {
  /** While it is away. */
  expiresAt = Infinity;
  delayedWill: Timer | undefined;
  /** That of its last connection. */
  protocolVersion: 4 | 5 = 5;

  private receiver: Receiver | undefined;
  private readonly queue = new Denque<Outgoing>();
  private readonly unacknowledged = new Map<number, Outgoing>();
  /** Unacknowledged messages that the present connection has not been sent yet. */
  private toResend = new Set<number>();
  private lastId = 0;

  constructor(
    readonly clientId: string,
    private readonly clock: Clock,
    private readonly maxQueued: number,
  ) {}

  get isExpired(): boolean {
    return this.expiresAt <= this.clock.now();
  }

  attach(receiver: Receiver): void {
    this.receiver = receiver;
    this.protocolVersion = receiver.protocolVersion;
    this.expiresAt = Infinity;
    this.delayedWill?.cancel();
    this.toResend = new Set(this.unacknowledged.keys());
    this.sendDue();
  }

  detach(keepFor: number): void {
    this.receiver = undefined;
    this.expiresAt = this.clock.now() + keepFor;
  }

  /** False where the queue is full, and the message is lost. */
  offer(outgoing: Outgoing): boolean {
    if (outgoing.qos === 0) {
      this.send(outgoing, undefined, false);
      return true;
    }
    if (!this.hasRoom() && this.queue.length >= this.maxQueued) return false;
    this.queue.push(outgoing);
    this.sendDue();
    return true;
  }

  acknowledge(packetIds: readonly number[]): void {
    for (const id of packetIds) {
      this.unacknowledged.delete(id);
      this.toResend.delete(id);
    }
    this.sendDue();
  }

  private hasRoom(): boolean {
    return this.receiver !== undefined && this.unacknowledged.size - this.toResend.size < this.receiver.window;
  }

  private sendDue(): void {
    for (const id of this.toResend) {
      if (!this.hasRoom()) return;
      this.toResend.delete(id);
      if (!this.send(this.unacknowledged.get(id) as Outgoing, id, true)) this.unacknowledged.delete(id);
    }
    while (this.hasRoom() && !this.queue.isEmpty()) {
      const outgoing = this.queue.shift() as Outgoing;
      const id = this.nextId();
      if (this.send(outgoing, id, false)) this.unacknowledged.set(id, outgoing);
    }
  }

  private send(outgoing: Outgoing, messageId: number | undefined, dup: boolean): boolean {
    const { receiver } = this;
    const now = this.clock.now();
    if (!receiver || outgoing.message.expiresAt < now) return false;
    return receiver.receive(packetOf(outgoing, { messageId, dup, protocolVersion: receiver.protocolVersion, now }));
  }

  private nextId(): number {
    do this.lastId = (this.lastId % 0xffff) + 1;
    while (this.unacknowledged.has(this.lastId));
    return this.lastId;
  }
}
