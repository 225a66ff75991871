import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import type { IConnectPacket, IPublishPacket, Packet } from 'mqtt-packet';
import { Reason } from '../../mqtt/connection/link-errors.js';
import { loadPacketLibrary, type PacketLibrary } from '../../mqtt/connection/mqtt-js/libraries.js';
import { propertiesFault, topicFault } from '../../mqtt/connection/topics.js';
import type { OutboundPacket } from '../../mqtt/link.js';
import { WINDOW_ON_3_1_1 } from './broker.js';
import type { MemoryMqtt } from './memory-mqtt.js';
import type { Peer, Session } from './session.js';

/** Serves the broker on loopback, for any MQTT 5 or 3.1.1 client. */
export async function serveMqtt(
  memory: MemoryMqtt,
  { port = 0 }: { port?: number } = {},
): Promise<{ url: string; close(): Promise<void> }> {
  const packets = await loadPacketLibrary();
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.on('close', () => sockets.delete(socket)));
    new SocketClient(memory, packets, socket).start();
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return {
    url: `mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        for (const socket of sockets) socket.destroy();
      }),
  };
}

/** Turns one socket's packets into calls on the broker. */
class SocketClient {
  private protocolVersion: 4 | 5 = 5;
  private login: { session: Session; peer: Peer } | undefined;

  constructor(
    private readonly memory: MemoryMqtt,
    private readonly packets: PacketLibrary,
    private readonly socket: Socket,
  ) {}

  start(): void {
    const { socket } = this;
    const parser = this.packets.parser();
    parser.on('packet', (packet) => socket.writable && this.receive(packet)).on('error', () => socket.destroy());
    socket.on('data', (bytes: Buffer) => parser.parse(bytes)).on('error', () => undefined);
    socket.on('close', () => this.login && this.memory.broker.disconnect(this.login.session, this.login.peer));
  }

  private receive(packet: Packet): void {
    if (!this.login) return packet.cmd === 'connect' ? this.connect(packet) : void this.socket.destroy();
    const { broker } = this.memory;
    const { session, peer } = this.login;
    const { messageId = 0 } = packet;
    switch (packet.cmd) {
      case 'publish':
        return this.publish(packet);
      case 'puback':
        return session.acknowledge(messageId);
      case 'pubrec':
        session.acknowledge(messageId);
        return this.write({ cmd: 'pubrel', messageId, reasonCode: Reason.success });
      case 'pubrel':
        return this.write({ cmd: 'pubcomp', messageId, reasonCode: Reason.success });
      case 'subscribe': {
        const id = packet.properties?.subscriptionIdentifier;
        const requests = packet.subscriptions.map(({ topic, qos, rh }) => ({
          filter: topic,
          qos,
          id,
          retainHandling: rh as 0 | 1 | 2 | undefined,
        }));
        return broker.subscribe(session, requests, (granted) => this.write({ cmd: 'suback', messageId, granted }));
      }
      case 'unsubscribe':
        broker.unsubscribe(session, packet.unsubscriptions);
        return this.write({ cmd: 'unsuback', messageId, granted: packet.unsubscriptions.map(() => Reason.success) });
      case 'pingreq':
        return this.write({ cmd: 'pingresp' });
      case 'disconnect':
        broker.disconnect(session, peer, packet.properties ?? {});
        this.socket.end();
    }
  }

  private connect({ protocolVersion, clientId, clean = true, properties, will }: IConnectPacket): void {
    const { broker, maximumPacketSize } = this.memory;
    this.protocolVersion = protocolVersion === 5 ? 5 : 4;
    const peer: Peer = {
      protocolVersion: this.protocolVersion,
      receiveMaximum: protocolVersion === 5 ? (properties?.receiveMaximum ?? 0xffff) : WINDOW_ON_3_1_1,
      will: will && {
        topic: will.topic,
        payload: Buffer.from(will.payload),
        qos: will.qos ?? 0,
        retain: !!will.retain,
      },
      send: (packet) => this.write(packet),
      evict: (reasonCode) => {
        if (reasonCode) this.write({ cmd: 'disconnect', reasonCode });
        this.socket.destroySoon();
      },
    };
    const login = {
      clientId: clientId || randomUUID(),
      clean,
      sessionExpiryInterval: properties?.sessionExpiryInterval,
    };
    broker.connect(login, peer, (session, sessionPresent) => {
      this.login = { session, peer };
      const assigned = clientId ? undefined : { assignedClientIdentifier: login.clientId };
      this.write({
        cmd: 'connack',
        sessionPresent,
        returnCode: 0,
        reasonCode: 0,
        properties: { maximumPacketSize, ...assigned },
      });
    });
  }

  private publish(packet: IPublishPacket): void {
    const { topic, qos, messageId, properties = {}, length = 0 } = packet;
    if (topicFault(topic) ?? propertiesFault(properties)) return this.login?.peer.evict(Reason.topicInvalid);
    if (length > this.memory.maximumPacketSize) return this.login?.peer.evict(Reason.packetTooLarge);
    const reasonCode = this.memory.broker.receive(packet as OutboundPacket);
    if (qos > 0) this.write({ cmd: qos === 1 ? 'puback' : 'pubrec', messageId, reasonCode });
  }

  /** What is written in one tick leaves together. */
  private write(packet: Packet): void {
    const { socket, protocolVersion } = this;
    if (!socket.writable) return;
    if (socket.writableCorked === 0) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    socket.write(this.packets.generate(packet, { protocolVersion }));
  }
}
