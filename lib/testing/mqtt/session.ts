import Denque from 'denque';
import type { Clock, Timer } from '../../core/clock.js';
import type { InboundPacket, OutboundPacket } from '../../mqtt/link.js';

export type QoS = 0 | 1 | 2;

/** A message that the broker has accepted. */
export interface Accepted extends OutboundPacket {
  readonly expiresAt: number;
}

export interface Subscription {
  readonly session: Session;
  /** Without its `$share` prefix. */
  readonly filter: string;
  readonly group: string | undefined;
  readonly qos: QoS;
  readonly id: number | undefined;
}

/** One network connection, as the broker sees it. */
export interface Peer {
  readonly protocolVersion: 4 | 5;
  readonly receiveMaximum: number;
  readonly will: OutboundPacket | undefined;
  send(packet: InboundPacket): void;
  /** The broker has ended the connection; with a reason code it says why first. */
  evict(reasonCode?: number): void;
}

interface Queued {
  readonly message: Accepted;
  readonly qos: QoS;
  readonly retain: boolean;
  readonly subscriptionId: number | undefined;
}

/** What the broker keeps for one client id: subscriptions, a queue, and what is not yet acknowledged. */
export class Session {
  readonly subscriptions = new Map<string, Subscription>();
  peer: Peer | undefined;
  protocolVersion: 4 | 5 = 5;
  expirySeconds = 0;
  expiry: Timer | undefined;
  private readonly queue = new Denque<Queued>();
  private readonly inFlight = new Map<number, Queued>();
  private lastPacketId = 0;

  constructor(
    readonly clientId: string,
    private readonly clock: Clock,
    private readonly maxQueued: number,
  ) {}

  /** What was in flight is sent again first, under its old packet id. */
  attach(peer: Peer): void {
    this.peer = peer;
    this.protocolVersion = peer.protocolVersion;
    for (const [packetId, queued] of this.inFlight) this.send(peer, queued, packetId, true);
    this.pump();
  }

  /** As on a real broker, a full queue discards the message and tells nobody. */
  offer(message: Accepted, { qos, id }: Pick<Subscription, 'qos' | 'id'>, retain: boolean): void {
    const queued = { message, qos: Math.min(qos, message.qos) as QoS, retain, subscriptionId: id };
    if ((queued.qos === 0 && !this.peer) || this.queue.length >= this.maxQueued) return;
    this.queue.push(queued);
    this.pump();
  }

  acknowledge(packetId: number): void {
    if (this.inFlight.delete(packetId)) this.pump();
  }

  private pump(): void {
    const { peer, queue, inFlight } = this;
    for (let next = queue.peekFront(); peer && next; next = queue.peekFront()) {
      if (next.qos > 0 && inFlight.size >= peer.receiveMaximum) return;
      queue.shift();
      if (next.message.expiresAt <= this.clock.now()) continue;
      const packetId = next.qos > 0 ? this.freePacketId() : undefined;
      if (packetId) inFlight.set(packetId, next);
      this.send(peer, next, packetId, false);
    }
  }

  private freePacketId(): number {
    do this.lastPacketId = (this.lastPacketId % 0xffff) + 1;
    while (this.inFlight.has(this.lastPacketId));
    return this.lastPacketId;
  }

  private send(peer: Peer, queued: Queued, messageId: number | undefined, dup: boolean): void {
    const { message, qos, retain, subscriptionId } = queued;
    const packet: InboundPacket = { cmd: 'publish', topic: message.topic, payload: message.payload, qos, retain, dup };
    if (messageId) packet.messageId = messageId;
    if (peer.protocolVersion === 5 && (message.properties || subscriptionId)) {
      const properties = (packet.properties = { ...message.properties });
      if (subscriptionId) properties.subscriptionIdentifier = subscriptionId;
      if (message.expiresAt !== Infinity) {
        properties.messageExpiryInterval = Math.max(Math.ceil((message.expiresAt - this.clock.now()) / 1000), 0);
      }
    }
    peer.send(packet);
  }
}
