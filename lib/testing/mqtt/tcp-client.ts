import type { IConnectPacket, IPublishPacket, ISubscribePacket, Packet } from 'mqtt-packet';
import type { Socket } from 'node:net';
import { disconnection, Reason } from '../../mqtt/connection/link-errors.js';
import type { PacketLibrary } from '../../mqtt/connection/mqtt-js/libraries.js';
import { createParser } from '../../mqtt/connection/mqtt-js/internals.js';
import { PROTOCOL_MAX_PACKET_SIZE } from '../../mqtt/connection/publish-rules.js';
import type { LinkError } from '../../mqtt/link.js';
import type { MemoryLink } from './memory-link.js';
import type { MemoryMqtt } from './memory-mqtt.js';

const DISCONNECT_WITH_WILL = 4;
const PROTOCOL_ERROR = 130;

/** Turns one socket's packets into calls on a link to the memory broker, and back. */
export class TcpClient {
  private link: MemoryLink | undefined;
  private readonly format = { protocolVersion: 4 };
  /** A client may send on without waiting for its CONNACK. */
  private early: Packet[] | undefined;
  private readonly unreleased = new Set<number>();
  private readonly gone = new AbortController();

  constructor(
    private readonly socket: Socket,
    private readonly broker: MemoryMqtt,
    private readonly packets: PacketLibrary,
  ) {}

  serve(): void {
    const { socket } = this;
    const parser = createParser(this.packets);
    parser.on('packet', (packet) => this.receive(packet));
    parser.on('error', () => socket.destroy());
    socket.on('data', (chunk) => {
      try {
        parser.parse(chunk);
      } catch {
        socket.destroy();
      }
    });
    socket.on('drain', () => this.link?.resume());
    socket.on('error', () => socket.destroy());
    socket.on('close', () => {
      this.gone.abort();
      this.link?.drop(disconnection('the socket closed'));
    });
  }

  private receive(packet: Packet): void {
    if (this.socket.destroyed) return;
    if (this.link) this.handle(packet, this.link);
    else if (this.early) this.early.push(packet);
    else if (packet.cmd === 'connect') this.connect(packet).catch(() => this.socket.destroy());
    else this.socket.destroy();
  }

  private async connect({ clientId, clean, will, properties, ...packet }: IConnectPacket): Promise<void> {
    const early: Packet[] = (this.early = []);
    const protocolVersion = (this.format.protocolVersion = packet.protocolVersion === 5 ? 5 : 4);
    await this.broker.connector(
      { url: '', options: { clientId, clean, will, properties, protocolVersion }, signal: this.gone.signal },
      {
        connected: (link) => this.accept(link as MemoryLink, clientId),
        message: (message) => this.send(message),
        closed: (cause) => this.disconnect(cause),
      },
    );
    for (const next of early) this.receive(next);
  }

  private accept(link: MemoryLink, askedId: string): void {
    this.link = link;
    const { sessionPresent, maximumPacketSize, maximumQoS, retainAvailable, subscriptionIdentifiersAvailable } =
      link.features;
    this.send({
      cmd: 'connack',
      sessionPresent,
      returnCode: 0,
      reasonCode: 0,
      properties: {
        retainAvailable,
        subscriptionIdentifiersAvailable,
        maximumQoS: maximumQoS < 2 ? maximumQoS : undefined,
        maximumPacketSize: maximumPacketSize < PROTOCOL_MAX_PACKET_SIZE ? maximumPacketSize : undefined,
        assignedClientIdentifier: askedId ? undefined : link.clientId,
      },
    });
  }

  private handle(packet: Packet, link: MemoryLink): void {
    const { messageId = 0 } = packet;
    const ignore = (): void => undefined;
    switch (packet.cmd) {
      case 'publish':
        return this.publish(packet, link);
      case 'puback':
        return link.acknowledge([messageId]);
      case 'pubrel':
        this.unreleased.delete(messageId);
        return this.send({ cmd: 'pubcomp', messageId, reasonCode: 0 });
      case 'subscribe':
        return void this.subscribe(packet, link).catch(ignore);
      case 'unsubscribe': {
        const granted = packet.unsubscriptions.map(() => 0);
        link.unsubscribe(packet.unsubscriptions).then(() => this.send({ cmd: 'unsuback', messageId, granted }), ignore);
        return;
      }
      case 'pingreq':
        return this.send({ cmd: 'pingresp' });
      case 'disconnect':
        if (packet.reasonCode === DISCONNECT_WITH_WILL) return void this.socket.destroy();
        void link.end({ endSession: packet.properties?.sessionExpiryInterval === 0 }).then(() => this.socket.end());
        return;
      default:
        link.drop(disconnection('an unexpected packet', PROTOCOL_ERROR));
    }
  }

  private publish({ topic, payload, qos, retain, properties, messageId = 0 }: IPublishPacket, link: MemoryLink): void {
    if (qos === 2 && this.unreleased.has(messageId)) return this.send({ cmd: 'pubrec', messageId, reasonCode: 0 });
    if (qos === 2) this.unreleased.add(messageId);
    link.publish({ topic, payload: payload as Buffer, qos, retain, properties }, (error, reasonCode) => {
      // An error with no code for a PUBACK is a breach of the protocol, or the end of the link.
      if (error && reasonCode === 0) return link.drop(disconnection(error.message, error.reasonCode ?? PROTOCOL_ERROR));
      if (reasonCode >= Reason.unspecified) this.unreleased.delete(messageId);
      if (qos > 0) this.send({ cmd: qos === 1 ? 'puback' : 'pubrec', messageId, reasonCode });
    });
  }

  private async subscribe({ messageId, subscriptions, properties }: ISubscribePacket, link: MemoryLink): Promise<void> {
    const granted = await link.subscribe(
      subscriptions.map(({ topic, qos, rh, nl, rap }) => ({
        filter: topic,
        qos: qos === 0 ? 0 : 1,
        id: properties?.subscriptionIdentifier,
        retainHandling: rh as 0 | 1 | 2 | undefined,
        noLocal: nl,
        retainAsPublished: rap,
      })),
    );
    this.send({ cmd: 'suback', messageId, granted });
  }

  private disconnect({ reasonCode }: LinkError): void {
    if (this.format.protocolVersion === 5 && reasonCode !== undefined) this.send({ cmd: 'disconnect', reasonCode });
    this.socket.end();
  }

  private send(packet: Packet): void {
    const { socket } = this;
    if (!socket.writable) return;
    if (!socket.writableCorked) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    if (!socket.write(this.packets.generate(packet, this.format))) this.link?.pause();
  }
}
