import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { MqttRecordBuilder } from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import type { OutcomesApp } from '../../../lib/nest/outcomes-app.js';
import type { MqttOptions } from '../../../lib/mqtt/options.js';
import { MqttPublisher } from '../../../lib/mqtt/publisher/mqtt.publisher.js';
import type { MqttPublishOptions } from '../../../lib/mqtt/publisher/publish-options.js';
import { type BrokerMessage, MemoryMqtt, type MemoryMqttOptions } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';

function setUp(options: Partial<MqttOptions> = {}, limits: MemoryMqttOptions = {}) {
  const clock = new PausedClock();
  const broker = new MemoryMqtt(clock, limits);
  const seen: BrokerMessage[] = [];
  broker.onPublish((message) => seen.push(message));
  const app = {
    runtime: { clock, connectors: { mqtt: broker.connector, pubsub: undefined } },
  } as unknown as OutcomesApp;
  const publisher = new MqttPublisher({ url: 'mqtt://user:secret@broker', ...options }, { app, connection: undefined });
  return { clock, broker, publisher, seen, bodies: () => seen.map(({ payload }) => payload.toString()) };
}

/** What has become of a promise so far. */
function watch(promise: Promise<unknown>): { state: string; message?: string } {
  const watched: { state: string; message?: string } = { state: 'pending' };
  promise.then(
    () => (watched.state = 'done'),
    ({ code, message }: { code: string; message: string }) => Object.assign(watched, { state: code, message }),
  );
  return watched;
}

const failure = (code: string, text: string) => ({ code, message: expect.stringContaining(text) });

let logged: string[];
beforeEach(() => {
  logged = [];
  for (const level of ['error', 'warn'] as const) {
    jest.spyOn(Logger.prototype, level).mockImplementation((line) => void logged.push(String(line)));
  }
});
afterEach(() => jest.restoreAllMocks());

describe('what MqttPublisher sends', () => {
  it('is the bare payload, at QoS 1 and not retained', async () => {
    const { publisher, seen, bodies } = setUp();
    for (const data of [{ on: true }, 'ON', Buffer.from('raw'), undefined]) await publisher.publish('lamp', data);
    expect(bodies()).toEqual(['{"on":true}', 'ON', 'raw', '']);
    expect(seen[0]).toMatchObject({ topic: 'lamp', qos: 1, retain: false, properties: undefined });
  });

  it.each([0, 1, 2] as const)('goes at QoS %i when asked', async (qos) => {
    const { publisher, seen } = setUp();
    await publisher.publish('lamp', 1, { qos });
    expect(seen).toMatchObject([{ qos }]);
  });

  it('sets a retained message, and clears it with no data', async () => {
    const { publisher, broker } = setUp();
    await publisher.publish('lamp', 'ON', { retain: true });
    expect(broker.retained()).toMatchObject([{ topic: 'lamp' }]);
    await publisher.publish('lamp', undefined, { retain: true });
    expect(broker.retained()).toEqual([]);
  });

  it('has its headers and properties, with the expiry rounded up', async () => {
    const { publisher, seen } = setUp();
    const same = { contentType: 'text/plain', responseTopic: 'replies/1', payloadFormatIndicator: true };
    const headers = { tenant: 'acme', tag: ['a', 'b'] };
    await publisher.publish('lamp', 'ON', { ...same, headers, correlationData: 'c-1', expiry: 1001 });
    expect(seen[0].properties).toEqual({
      ...same,
      userProperties: headers,
      correlationData: Buffer.from('c-1'),
      messageExpiryInterval: 2,
    });
  });

  it("has the data and options of Nest's MqttRecord", async () => {
    const { publisher, seen, bodies } = setUp();
    const properties = { userProperties: { tenant: 'acme' }, messageExpiryInterval: 30, contentType: 'a/b' };
    const record = new MqttRecordBuilder({ on: true }).setQoS(2).setRetain(true).setProperties(properties).build();
    await lastValueFrom(publisher.emit('lamp', record));
    await publisher.publish('lamp', record, { qos: 0 });
    expect(bodies()).toEqual(['{"on":true}', '{"on":true}']);
    expect(seen).toMatchObject([2, 0].map((qos) => ({ qos, retain: true, properties })));
  });

  it('leaves on emit(), subscribed to or not', async () => {
    const { publisher, clock, bodies } = setUp();
    publisher.emit('lamp', 1);
    await clock.settle();
    expect(bodies()).toEqual(['1']);
  });

  it("goes on a connection that leaves the consumer's id and will alone", async () => {
    const { publisher, broker, clock, bodies } = setUp({ clientId: 'app-0', will: { topic: 'gone', payload: 'x' } });
    await clock.settle();
    expect(broker.clientIds).toEqual([]);
    await publisher.publish('lamp', 1);
    expect(broker.clientIds).toEqual([expect.stringMatching(/^app-0-publisher-/)]);
    broker.dropConnections();
    expect(bodies()).toEqual(['1']);
  });
});

describe('what MqttPublisher refuses', () => {
  it.each<[string, unknown, string]>([
    ['', {}, 'it is empty'],
    ['lamps/+', {}, 'only a filter may'],
    ['lamp', { qos: 3 }, 'qos must be'],
    ['lamp', { retain: 'false' }, 'retain must be'],
    ['lamp', { retian: true }, "unknown option 'retian'"],
    ['lamp', { headers: { count: 1 } }, "header 'count'"],
    ['lamp', { headers: { note: 'a\0b' } }, 'U+0000'],
    ['lamp', { headers: { note: 'x'.repeat(65_536) } }, '65,535 bytes'],
    ['lamp', { responseTopic: '#' }, 'responseTopic'],
    ['lamp', { correlationData: 7 }, 'correlationData'],
    ['lamp', { expiry: 'soon' }, 'expiry must be'],
  ])('includes bad arguments, before it connects (%#)', async (topic, options, text) => {
    const { publisher, broker, clock } = setUp();
    const published = publisher.publish(topic, 1, options as MqttPublishOptions);
    await expect(published).rejects.toMatchObject(failure('PUBLISH_INVALID', text));
    await clock.settle();
    expect(broker.clientIds).toEqual([]);
  });

  it('includes headers on MQTT 3.1.1, which would drop them', async () => {
    const { publisher, bodies } = setUp({ protocolVersion: 4 });
    const published = publisher.publish('lamp', 1, { headers: { a: 'b' } });
    await expect(published).rejects.toMatchObject(failure('PUBLISH_INVALID', 'protocolVersion 5'));
    await publisher.publish('lamp', 2, { headers: {} });
    expect(bodies()).toEqual(['2']);
  });

  it.each<[MemoryMqttOptions, MqttPublishOptions, string]>([
    [{ maximumPacketSize: 100 }, {}, 'the broker takes 100'],
    [{ maximumQoS: 1 }, { qos: 2 }, 'no QoS above 1'],
    [{ retainAvailable: false }, { retain: true }, 'no retained messages'],
  ])("includes what is past the broker's %j, and no other message", async (limits, options, text) => {
    const { publisher, bodies } = setUp({}, limits);
    const [bad, good] = [publisher.publish('lamp', 'x'.repeat(200), options), publisher.publish('lamp', 'fine')];
    await expect(bad).rejects.toMatchObject(failure('PUBLISH_FAILED', text));
    await good;
    expect(bodies()).toEqual(['fine']);
  });

  it('includes what the broker denies, which is not sent again', async () => {
    const { publisher, broker, clock, bodies } = setUp();
    broker.refuseNextPublish();
    await expect(publisher.publish('lamp', 1)).rejects.toMatchObject({ cause: { reasonCode: 135 } });
    broker.dropConnections();
    await clock.advance(1000);
    expect(broker.clientIds).toHaveLength(1);
    expect(bodies()).toEqual([]);
  });

  it('is logged where nobody listens to emit(), without the payload', async () => {
    const { publisher, clock } = setUp();
    publisher.emit('lamps/#', 'confidential');
    await clock.settle();
    expect(logged).toEqual([expect.stringContaining("Cannot publish to 'lamps/#'")]);
    expect(logged[0]).not.toContain('confidential');
  });

  it('includes a message that nobody subscribes to, with requireSubscriber', async () => {
    const options = { requireSubscriber: true };
    await expect(setUp().publisher.publish('lamp', 1, options)).rejects.toMatchObject(
      failure('PUBLISH_FAILED', 'no subscriber'),
    );
    await expect(setUp({}, { isWatched: true }).publisher.publish('lamp', 1, options)).resolves.toBeUndefined();
  });

  it('includes send()', async () => {
    await expect(lastValueFrom(setUp().publisher.send('sum', 1))).rejects.toMatchObject({ code: 'UNSUPPORTED' });
  });
});

describe('MqttPublisher, while the broker is away', () => {
  it('sends what is unconfirmed again, in order and ahead of newer messages', async () => {
    const { publisher, broker, clock, bodies } = setUp();
    await publisher.publish('n', 0);
    const published = [1, 2].map((n) => watch(publisher.publish('n', n)));
    broker.dropConnections();
    published.push(watch(publisher.publish('n', 3)));
    await clock.settle();
    published.push(watch(publisher.publish('n', 4)));
    expect(published.map(({ state }) => state)).toEqual(Array(4).fill('pending'));

    await clock.advance(100);
    expect(bodies()).toEqual(['0', '1', '2', '1', '2', '3', '4']);
    expect(published.map(({ state }) => state)).toEqual(Array(4).fill('done'));
  });

  it('waits for one that is away from the start, though connect() rejects', async () => {
    const { publisher, broker, clock, bodies } = setUp();
    broker.isReachable = false;
    const published = watch(publisher.publish('n', 1));
    await expect(publisher.connect()).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
    expect(() => publisher.unwrap()).toThrow('until it has connected');
    await clock.advance(20_000);
    broker.isReachable = true;
    await clock.advance(5000);
    await publisher.connect();
    expect([published.state, bodies()]).toEqual(['done', ['1']]);
  });

  it('fails each message at its own publishTimeout with the cause, and does not send it later', async () => {
    const { publisher, broker, clock, bodies } = setUp({ publishTimeout: '10s', reconnectPeriod: '1s' });
    broker.isReachable = false;
    const first = watch(publisher.publish('n', 1));
    await clock.advance(4000);
    const second = watch(publisher.publish('n', 2));
    await clock.advance(5999);
    expect(first.state).toBe('pending');
    await clock.advance(1);
    expect([first.state, second.state]).toEqual(['PUBLISH_FAILED', 'pending']);
    expect(first.message).toMatch(/did not confirm it in 10.*mqtt:\/\/broker: the broker cannot be reached/);
    expect([first.message, ...logged].join()).not.toContain('secret');

    broker.isReachable = true;
    await clock.advance(1000);
    expect([second.state, bodies()]).toEqual(['done', ['2']]);
  });

  it.each([{ maxQueuedPublishes: 2 }, { maxQueuedPublishBytes: 9 }])('queues no more than %j', async (bound) => {
    const { publisher, broker, clock, bodies } = setUp(bound);
    broker.isReachable = false;
    const published = ['aaaa', 'bbbb', 'cccc'].map((body) => watch(publisher.publish('n', body)));
    await clock.settle();
    expect(published.map(({ state }) => state)).toEqual(['pending', 'pending', 'PUBLISH_QUEUE_FULL']);
    broker.isReachable = true;
    await clock.advance(5000);
    await publisher.publish('n', 'dddd');
    expect(bodies()).toEqual(['aaaa', 'bbbb', 'dddd']);
  });

  it('tells its status', async () => {
    const { publisher, broker, clock } = setUp();
    const statuses: string[] = [];
    publisher.status.subscribe((status) => statuses.push(status));
    await publisher.connect();
    broker.dropConnections();
    await clock.advance(100);
    await publisher.close();
    expect(statuses).toEqual(['connecting', 'connected', 'reconnecting', 'connected', 'disconnected']);
  });
});

describe('closing MqttPublisher', () => {
  it('flushes what it has, even before its first connection', async () => {
    const { publisher, broker, bodies } = setUp();
    for (const n of [1, 2, 3]) publisher.emit('n', n);
    await publisher.close();
    expect(bodies()).toEqual(['1', '2', '3']);
    expect(broker.clientIds).toEqual([]);
  });

  it('gives up at shutdownTimeout, and leaves no timer', async () => {
    const { publisher, broker, clock } = setUp({ shutdownTimeout: '2s' });
    broker.isReachable = false;
    const [published, closed] = [watch(publisher.publish('n', 1)), watch(publisher.close())];
    await clock.advance(1999);
    expect([published.state, closed.state]).toEqual(['pending', 'pending']);
    await clock.advance(1);
    expect([published.state, closed.state]).toEqual(['PUBLISH_FAILED', 'done']);
    expect(clock.fireNext(Infinity)).toBe(false);
  });

  it.each([true, false])('is final (had connected: %s)', async (hadConnected) => {
    const { publisher, broker } = setUp();
    if (hadConnected) await publisher.connect();
    await publisher.close();
    await expect(publisher.publish('n', 1)).rejects.toMatchObject({ code: 'PUBLISHER_CLOSED' });
    await expect(publisher.connect()).rejects.toMatchObject({ code: 'PUBLISHER_CLOSED' });
    expect(broker.clientIds).toEqual([]);
  });
});
