import { jest } from '@jest/globals';
import fc from 'fast-check';
import type { MqttClient } from 'mqtt';
import packets, { type Packet } from 'mqtt-packet';
import { once } from 'node:events';
import net, { type AddressInfo, createServer, type Socket } from 'node:net';
import type { ClientOptions } from '../../../lib/mqtt/connection/connection-options.js';
import { connectWithMqttJs } from '../../../lib/mqtt/connection/mqtt-js-link.js';
import { createParser } from '../../../lib/mqtt/connection/mqtt-js/internals.js';
import { ReadBuffer } from '../../../lib/mqtt/connection/mqtt-js/read-buffer.js';
import { publishSize } from '../../../lib/mqtt/connection/publish-rules.js';
import { until } from '../../support/wait.js';
import { Peer } from './peer.js';

const V5 = { protocolVersion: 5 } as const;
const CONNACK: Packet = { cmd: 'connack', reasonCode: 0, sessionPresent: true };
const message = (qos: 1 | 2): Packet => ({
  cmd: 'publish',
  topic: 't',
  payload: 'x',
  qos,
  messageId: 7,
  dup: false,
  retain: false,
});
const cleanUps: (() => unknown)[] = [];
afterEach(() => cleanUps.splice(0).forEach((cleanUp) => cleanUp()));

/** A broker that answers CONNECT with `greeting`, in one write, and otherwise only what a test makes it send. */
async function scripted(greeting: Packet[], options?: ClientOptions) {
  const heard: Packet[] = [];
  let socket: Socket;
  const send = (...list: Packet[]) => socket.write(Buffer.concat(list.map((packet) => packets.generate(packet, V5))));
  const server = createServer((accepted) => {
    const parser = packets.parser(V5);
    parser.on('packet', (packet) => (packet.cmd === 'connect' ? send(...greeting) : heard.push(packet)));
    socket = accepted.on('data', (chunk) => parser.parse(chunk)).on('error', () => undefined);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  cleanUps.push(() => server.close() && socket?.destroy());
  const url = `mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { heard, send, peer: await Peer.connect(connectWithMqttJs, url, options) };
}

describe('mqtt.js', () => {
  it("reads its socket through one 'data' listener, so that it sees no message and sends no PUBACK", async () => {
    const { peer, heard } = await scripted([CONNACK, message(1)]);
    await peer.publish('marker', '', { qos: 0 });
    await until(() => heard.length > 0);
    expect(peer.packets).toHaveLength(1);
    expect(heard.map(({ cmd }) => cmd)).toEqual(['publish']);
  });

  it("fails the connect where the socket has another 'data' listener, which could be taken for the client's", async () => {
    const connect = net.createConnection;
    const spy = jest
      .spyOn(net, 'createConnection')
      .mockImplementation(((options: never) => connect(options).on('data', () => undefined)) as never);
    cleanUps.push(() => spy.mockRestore());
    await expect(scripted([CONNACK, message(1)])).rejects.toThrow(/other than mqtt.js has a 'data' listener/);
  });

  it('answers the PUBREL of a QoS 2 message that it never saw', async () => {
    const { peer, heard, send } = await scripted([CONNACK, message(2)]);
    expect(peer.packets[0].qos).toBe(1);
    peer.link.acknowledge([7]);
    await until(() => heard.length === 1);
    send({ cmd: 'pubrel', messageId: 7, reasonCode: 0 });
    await until(() => heard.length === 2);
    expect(heard.map(({ cmd }) => cmd)).toEqual(['pubrec', 'pubcomp']);
  });

  it('calls onKeepaliveTimeout, which keeps a paused link up and ends one to a silent broker', async () => {
    const { peer, heard } = await scripted([CONNACK], { keepalive: 1 });
    peer.link.pause();
    await until(() => heard.length >= 3);
    expect(peer.closedBy).toBeUndefined();
    peer.link.resume();
    expect((await until(() => peer.closedBy)).message).toMatch(/did not answer a ping/);
  });

  it("takes packet ids from our provider, so that the client's own publishes still work", async () => {
    const { peer, heard, send } = await scripted([CONNACK]);
    const published = (peer.link.unwrap() as MqttClient).publishAsync('t', 'x', { qos: 1 });
    const { messageId } = await until(() => heard[0]);
    expect(messageId).toBe(0x8000);
    send({ cmd: 'puback', messageId, reasonCode: 0 });
    await published;
  });

  it('passes the SUBACK of a refused subscription to the callback', async () => {
    const { peer, heard, send } = await scripted([CONNACK]);
    const codes = peer.link.subscribe([{ filter: 't', qos: 1 }]);
    send({ cmd: 'suback', messageId: (await until(() => heard[0])).messageId, granted: [135] });
    expect(await codes).toEqual([135]);
  });

  it("emits a CONNACK's refusal at once, and 'connack timeout' where none comes", async () => {
    await expect(scripted([{ ...CONNACK, reasonCode: 134 } as Packet])).rejects.toThrow(/check username, password/);
    await expect(scripted([], { connectTimeout: 200 })).rejects.toThrow(/no answer within connectTimeout/);
  });
});

it("keeps to the broker's Receive Maximum, and fails what is unconfirmed when the broker disconnects", async () => {
  const { peer, heard, send } = await scripted([{ ...CONNACK, properties: { receiveMaximum: 2 } } as Packet]);
  const results = Promise.allSettled(['a', 'b', 'c', 'd'].map((text) => peer.publish('t', text)));
  await until(() => heard.length >= 2);
  expect(heard).toHaveLength(2);
  send({ cmd: 'puback', messageId: heard[0].messageId, reasonCode: 135 });
  await until(() => heard.length >= 3);
  send({ cmd: 'disconnect', reasonCode: 142 });
  const lost = { reason: { refused: false, reasonCode: 142 } };
  expect(await results).toMatchObject([{ reason: { refused: true, reasonCode: 135 } }, lost, lost, lost]);
  expect(heard).toHaveLength(3);
});

describe('mqtt-packet', () => {
  const publish = fc.record({
    cmd: fc.constant('publish' as const),
    topic: fc.string({ unit: 'grapheme', minLength: 1 }),
    payload: fc.uint8Array({ maxLength: 400, size: 'max' }).map((bytes) => Buffer.from(bytes)),
    qos: fc.constantFrom(0 as const, 1 as const),
    messageId: fc.integer({ min: 1, max: 0xffff }),
    dup: fc.boolean(),
    retain: fc.boolean(),
    properties: fc.record(
      {
        messageExpiryInterval: fc.nat(),
        subscriptionIdentifier: fc.integer({ min: 1, max: 0xfff_ffff }),
        contentType: fc.string(),
        userProperties: fc.dictionary(fc.string(), fc.string(), { minKeys: 1 }),
      },
      { requiredKeys: [] },
    ),
  });

  it("parses the same from a ReadBuffer as from its own '_list', however the bytes are cut", () => {
    const cuts = fc.array(fc.integer({ min: 1, max: 700 }), { minLength: 1 });
    const same = fc.property(fc.array(publish, { maxLength: 6 }), cuts, (list, sizes) => {
      const bytes = Buffer.concat(list.map((packet) => packets.generate(packet, V5)));
      const [ours, theirs]: Packet[][] = [[], []];
      const parser = createParser(packets, V5).on('packet', (packet) => ours.push(packet));
      for (let at = 0, turn = 0; at < bytes.length; turn++) {
        parser.parse(bytes.subarray(at, (at += sizes[turn % sizes.length])));
      }
      const stock = packets.parser(V5).on('packet', (packet) => theirs.push(packet));
      stock.parse(bytes);
      expect(parser).toHaveProperty('_list', expect.any(ReadBuffer));
      expect(ours).toHaveLength(list.length);
      expect(JSON.stringify(ours)).toBe(JSON.stringify(theirs));
    });
    fc.assert(same, { seed: 1, numRuns: 200 });
  });

  it('keeps its own buffer in a version that needs more of it than a ReadBuffer has', () => {
    const parser = (options: object) => {
      const stock: any = packets.parser(options);
      const parse = stock.parse.bind(stock);
      return Object.assign(stock, { parse: (bytes: Buffer) => (stock._list.indexOf(0), parse(bytes)) });
    };
    const heard: Packet[] = [];
    createParser({ ...packets, parser } as never, V5)
      .on('packet', (packet) => heard.push(packet))
      .parse(packets.generate(message(1), V5));
    expect(heard).toMatchObject([{ topic: 't' }]);
  });

  it('writes as many bytes as publishSize says', () => {
    const same = fc.property(publish, fc.constantFrom(4 as const, 5 as const), (packet, protocolVersion) => {
      expect(publishSize(packet, protocolVersion)).toBe(packets.generate(packet, { protocolVersion }).length);
    });
    fc.assert(same, { seed: 1 });
  });

  it('encodes nothing, and throws nothing, for empty user properties', () => {
    expect(packets.generate({ ...message(1), properties: { userProperties: {} } } as Packet, V5)).toHaveLength(0);
  });
});
