import fc from 'fast-check';
import { systemClock } from '../../../lib/core/clock.js';
import { checkOptions } from '../../../lib/core/options/schemas.js';
import { Connection } from '../../../lib/mqtt/connection/connection.js';
import { Endpoint } from '../../../lib/mqtt/connection/endpoint.js';
import { connectionShape, endpointOf } from '../../../lib/mqtt/connection/options.js';
import { filterFault, FilterIndex, topicFault } from '../../../lib/mqtt/connection/topics.js';
import { MemoryMqtt } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import { freePort } from '../../support/wait.js';

const endpointFor = (options: object) =>
  endpointOf(checkOptions(connectionShape, { url: 'mqtt://127.0.0.1:1', ...options }, { of: 'MqttModule' }));

describe('connection options', () => {
  it.each([
    [{ keepAlive: 5 }, /unknown option 'keepAlive'/],
    [{ clean: true }, /discards queued messages/],
    [{ properties: { maximumPacketSize: 10 } }, /maxPayloadBytes/],
    [{ url: 'localhost:1883' }, /mqtt:\/\/host:1883/],
    [{ url: 'mqtt://127.0.0.1?clientId=a' }, /move its clientId/],
    [{ ca: 'pem' }, /would not be encrypted/],
    [{ will: { topic: 'a/#', payload: '' } }, /only a filter may/],
  ])('refuses %j', (options, reason) => expect(() => endpointFor(options)).toThrow(reason));

  it('gives a side connection its own id, no session and no will', () => {
    const endpoint = endpointFor({ clientId: 'svc', username: 'u', will: { topic: 'gone', payload: '' } });
    const { options } = endpoint.side('store');
    expect(options).toMatchObject({ clientId: expect.stringMatching(/^svc-store-/), clean: true, username: 'u' });
    expect(options.will).toBeUndefined();
    expect(endpoint.side('store').options.clientId).not.toBe(options.clientId);
  });
});

describe('a connection', () => {
  it('fails to open with the address and the cause, and without the password', async () => {
    const address = `127.0.0.1:${await freePort()}`;
    const connection = new Connection(endpointFor({ url: `mqtt://user:secret@${address}` }), systemClock);
    await expect(connection.open()).rejects.toThrow(
      `Cannot connect to the MQTT broker at mqtt://${address}: connect ECONNREFUSED ${address}.`,
    );
  });

  it('reconnects with a growing delay, on a new link, until it is closed', async () => {
    const clock = new PausedClock(0);
    const broker = new MemoryMqtt(clock);
    const problemsAt: number[] = [];
    const connection = new Connection(new Endpoint('mqtt://broker', {}, broker.connector), clock, {
      problem: () => problemsAt.push(clock.now()),
    });
    const [first] = await Promise.all([connection.open(), clock.settle()]);
    broker.isReachable = false;
    broker.dropConnections();
    await clock.advance(1000);
    expect([connection.status, problemsAt]).toEqual(['reconnecting', [0, 100, 300, 700]]);
    broker.isReachable = true;
    await clock.advance(500);
    expect([connection.status, connection.link === first]).toEqual(['connected', false]);
    await Promise.all([connection.close(), clock.advance(60_000)]);
    expect(broker.clientIds).toEqual([]);
  });

  it.each([5, 4] as const)('names a takeover and backs off, on version %i', async (protocolVersion) => {
    const clock = new PausedClock(0);
    const endpoint = new Endpoint(
      'mqtt://broker',
      { clientId: 'twin', protocolVersion },
      new MemoryMqtt(clock).connector,
    );
    const problems: Error[] = [];
    for (let twins = 0; twins < 2; twins++) {
      new Connection(endpoint, clock, { problem: (error) => problems.push(error) }).keepTrying();
    }
    await clock.advance(300_000);
    expect(problems.length).toBeLessThan(25);
    expect(problems.at(-1)).toMatchObject({ code: 'CLIENT_ID_TAKEN', message: expect.stringContaining("'twin'") });
  });
});

describe('topics and filters', () => {
  it('faults what MQTT forbids, and nothing else', () => {
    const badTopics = ['', 'a/+', '#', 'a\0', 'a\n', '\ud800', '\uffff', 'é'.repeat(32_768)];
    const badFilters = ['', 'a+', 'a/#/b', '$share/g', '$share//a', '$share/+/a'];
    expect([...badTopics, '/', '$SYS/a', '温度/😀'].filter(topicFault)).toEqual(badTopics);
    expect([...badFilters, '#', '+/+/', '$share/g/#'].filter(filterFault)).toEqual(badFilters);
  });

  it('match as the specification says, in the index and among retained messages', () => {
    const levels = (...names: string[]) => fc.array(fc.constantFrom(...names), { minLength: 1, maxLength: 3 });
    const matches = ([head, ...rest]: string[], topic: string[]): boolean =>
      head === '#' ||
      (head === undefined
        ? topic.length === 0
        : topic.length > 0 && (head === '+' || head === topic[0]) && matches(rest, topic.slice(1)));
    const agree = fc.property(levels('a', '', '$s', '+', '#'), levels('a', 'b', '', '$s'), (wanted, named) => {
      const [filter, topic] = [wanted.join('/'), named.join('/')];
      fc.pre(!filterFault(filter) && !topicFault(topic));
      const count = Number(matches(wanted, named) && !(/^[+#]/.test(filter) && topic.startsWith('$')));
      const index = new FilterIndex<string>();
      index.add(filter, filter);
      const broker = new MemoryMqtt(systemClock);
      broker.publish({ topic, payload: Buffer.from('x'), retain: true });
      expect([index.match(topic).length, broker.retained(filter).length]).toEqual([count, count]);
    });
    fc.assert(agree, { seed: 1, numRuns: 1000 });
  });
});
