import { randomUUID } from 'node:crypto';
import { systemClock } from '../../../lib/core/clock.js';
import type { ClientOptions } from '../../../lib/mqtt/connection/connection-options.js';
import { connectWithMqttJs } from '../../../lib/mqtt/connection/mqtt-js-link.js';
import type { MqttConnector } from '../../../lib/mqtt/link.js';
import { MemoryMqtt } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { serveMqtt } from '../../../lib/testing/mqtt/tcp-server.js';
import { findMosquitto, startMosquitto } from '../../support/mosquitto.js';
import { until } from '../../support/wait.js';
import { Peer, PERSISTENT } from './peer.js';

const MAX_PACKET = 300_000;
const newBroker = () => new MemoryMqtt(systemClock, { maximumPacketSize: MAX_PACKET });

const legs: Record<string, () => Promise<{ url: string; connector?: MqttConnector; close(): Promise<void> }>> = {
  'the memory broker': async () => ({ url: '', connector: newBroker().connector, close: async () => undefined }),
  'the memory broker over TCP': () => serveMqtt(newBroker()),
  Mosquitto: async () => {
    const mosquitto = await startMosquitto({ recent: true, config: `max_packet_size ${MAX_PACKET}` });
    return { url: mosquitto.url, close: () => mosquitto.stop() };
  },
};

for (const [name, start] of Object.entries(legs)) {
  (name === 'Mosquitto' && !findMosquitto() ? describe.skip : describe)(`a link to ${name}`, () => {
    let broker: Awaited<ReturnType<typeof start>>;
    let sender: Peer;
    let topic: string;
    const peers: Peer[] = [];
    const connect = async (options?: ClientOptions) => {
      peers.push(await Peer.connect(broker.connector ?? connectWithMqttJs, broker.url, options));
      return peers[peers.length - 1];
    };
    const subscriber = async (options?: ClientOptions, filter = topic) => {
      const peer = await connect(options);
      expect(await peer.link.subscribe([{ filter, qos: 1 }])).toEqual([1]);
      return peer;
    };

    beforeAll(async () => void (broker = await start()));
    beforeEach(async () => void ([sender, topic] = [await connect(), randomUUID()]));
    afterEach(() => Promise.all(peers.splice(0).map(({ link }) => link.end())));
    afterAll(() => broker.close());

    it.each([5, 4] as const)('redelivers only what was not acknowledged, on version %i', async (protocolVersion) => {
      const options = { ...PERSISTENT, protocolVersion, clientId: topic };
      const first = await subscriber(options);
      for (const text of 'abc') await sender.publish(topic, text);
      await first.received(3);
      first.link.acknowledge([first.packets[0].messageId!]);
      await first.link.end();
      await sender.publish(topic, 'd');

      const second = await connect(options);
      first.link.acknowledge([first.packets[1].messageId!]);
      expect(await second.received(3)).toEqual(['b', 'c', 'd']);
      expect(second.packets.map(({ dup }) => dup)).toEqual([true, true, false]);
      expect([second.link.features.sessionPresent, first.closedBy]).toEqual([true, undefined]);

      await second.link.end({ endSession: true });
      expect((await connect(options)).link.features.sessionPresent).toBe(false);
    });

    (name === 'Mosquitto' && !findMosquitto()?.recent ? it.skip : it)('keeps to our Receive Maximum', async () => {
      const peer = await subscriber({ properties: { receiveMaximum: 2 } });
      for (const text of 'abcde') await sender.publish(topic, text);
      expect(await peer.received(2)).toEqual(['a', 'b']);
      peer.link.acknowledge([peer.packets[0].messageId!]);
      expect(await peer.received(3)).toEqual(['a', 'b', 'c']);
    });

    it.each([0, 1, 2] as const)('keeps the order of a burst at QoS %i', async (qos) => {
      const peer = await subscriber({ properties: { receiveMaximum: 1000 } });
      const texts = Array.from({ length: 300 }, (_, index) => String(index));
      await Promise.all(texts.map((text) => sender.publish(topic, text, { qos })));
      expect(await peer.received(300)).toEqual(texts);
      expect(peer.packets[0].qos).toBe(Math.min(qos, 1));
    });

    it('carries properties, and can send a received packet on', async () => {
      const peer = await connect();
      await peer.link.subscribe([{ filter: topic, qos: 1, id: 70_000 }]);
      const properties = {
        contentType: 'text/plain',
        responseTopic: 'reply',
        correlationData: Buffer.from([0, 255]),
        userProperties: { one: 'é', many: ['a', 'b'] },
      };
      await sender.publish(topic, 'x'.repeat(200_000), { properties });
      await peer.received(1);
      await peer.publish(topic, 'again', { properties: peer.packets[0].properties });
      await peer.publish(topic, 'bare', { properties: { userProperties: {} } });
      expect(await peer.received(3)).toEqual(['x'.repeat(200_000), 'again', 'bare']);
      expect(peer.packets[1].properties).toEqual({ ...properties, subscriptionIdentifier: 70_000 });
    });

    it('sends one PUBLISH for each overlapping subscription, with its id', async () => {
      const peer = await connect();
      await peer.link.subscribe([
        { filter: topic, qos: 1, id: 1 },
        { filter: `${topic}/#`, qos: 1, id: 2 },
      ]);
      await sender.publish(topic, 'a');
      await peer.received(2);
      expect(new Set(peer.packets.map((packet) => packet.properties?.subscriptionIdentifier))).toEqual(new Set([1, 2]));
    });

    it('replays retained messages as retain handling says, until they are cleared', async () => {
      expect(await sender.publish(`${topic}/a`, 'kept', { retain: true })).toBe(16);
      await sender.publish(`${topic}/b`, 'cleared', { retain: true });
      await sender.publish(`${topic}/b`, '', { retain: true });
      const peer = await connect();
      for (const retainHandling of [1, 1, 2, 0] as const) {
        await peer.link.subscribe([{ filter: `${topic}/+`, qos: 1, retainHandling }]);
      }
      await sender.publish(`${topic}/a`, 'live', { retain: true });
      expect(await peer.received(3)).toEqual(['kept', 'kept', 'live']);
      expect(peer.packets.map(({ retain }) => retain)).toEqual([true, true, false]);
    });

    it('splits a shared subscription, and keeps the share of a member that is away', async () => {
      const options = { ...PERSISTENT, clientId: topic };
      await (await subscriber(options, `$share/g/${topic}`)).link.end();
      const present = await subscriber({}, `$share/g/${topic}`);
      for (const text of 'abcd') await sender.publish(topic, text);
      expect(await present.received(2)).toHaveLength(2);
      expect(await (await connect(options)).received(2)).toHaveLength(2);
    });

    it('refuses what the broker would disconnect for, and stays up', async () => {
      const refusals = await Promise.allSettled([
        sender.publish('a/#', 'x'),
        sender.publish(topic, 'x'.repeat(MAX_PACKET)),
        sender.publish(topic, 'x', { properties: { userProperties: { reason: 'a\nb' } } }),
      ]);
      expect(refusals).toMatchObject(
        [144, 149, undefined].map((reasonCode) => ({ reason: { refused: true, reasonCode } })),
      );
      expect(await sender.link.subscribe([{ filter: 'a/#/b', qos: 1 }])).toEqual([143]);
      expect(await sender.publish(topic, 'x')).toBe(16);
    });

    it('reads nothing while paused', async () => {
      const [peer, witness] = [await subscriber(), await subscriber()];
      peer.link.pause();
      await sender.publish(topic, 'a');
      await witness.received(1);
      expect(peer.packets).toEqual([]);
      peer.link.resume();
      expect(await peer.received(1)).toEqual(['a']);
    });

    it('is closed by a takeover, and then fails what is asked of it', async () => {
      const first = await connect({ clientId: topic });
      await connect({ clientId: topic });
      expect([142, undefined]).toContain((await until(() => first.closedBy)).reasonCode);
      await expect(first.publish(topic, 'x')).rejects.toMatchObject({ refused: false });
      await expect(first.link.subscribe([{ filter: topic, qos: 1 }])).rejects.toMatchObject({ refused: false });
    });

    it('publishes no will after a goodbye', async () => {
      const watcher = await subscriber();
      await (await connect({ will: { topic, payload: 'gone', qos: 1 } })).link.end();
      await sender.publish(topic, 'after');
      expect(await watcher.received(1)).toEqual(['after']);
    });
  });
}
