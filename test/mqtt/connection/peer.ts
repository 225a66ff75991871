import { randomUUID } from 'node:crypto';
import { publishOn } from '../../../lib/mqtt/connection/connection.js';
import type { ClientOptions } from '../../../lib/mqtt/connection/connection-options.js';
import type { InboundPacket, LinkError, MqttConnector, MqttLink, OutboundPacket } from '../../../lib/mqtt/link.js';
import { until } from '../../support/wait.js';

export const PERSISTENT = { clean: false, properties: { sessionExpiryInterval: 60 } };

/** A link, and what came on it. */
export class Peer {
  link!: MqttLink;
  closedBy: LinkError | undefined;
  readonly packets: InboundPacket[] = [];

  static async connect(connector: MqttConnector, url: string, options: ClientOptions = {}): Promise<Peer> {
    const peer = new Peer();
    await connector(
      { url, options: { protocolVersion: 5, clientId: randomUUID(), ...options } },
      {
        connected: (link) => (peer.link = link),
        message: (packet) => peer.packets.push(packet),
        closed: (cause) => (peer.closedBy = cause),
      },
    );
    return peer;
  }

  publish(topic: string, text: string, rest: Partial<OutboundPacket> = {}): Promise<number> {
    return publishOn(this.link, { topic, payload: Buffer.from(text), qos: 1, retain: false, ...rest });
  }

  /** The bodies, once there are `count` and a round trip has brought whatever else was on its way. */
  async received(count: number): Promise<string[]> {
    await until(() => this.packets.length >= count);
    await this.link.unsubscribe(['nothing']);
    return this.packets.map(({ payload }) => payload.toString());
  }
}
