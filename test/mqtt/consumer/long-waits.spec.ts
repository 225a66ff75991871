import { HandlerOutcome } from 'nestjs-outcomes';
import type { MqttOptions } from 'nestjs-outcomes/mqtt';
import { sleep } from '../../../lib/core/clock.js';
import type { MqttConnector } from '../../../lib/mqtt/link.js';
import { MemoryMqtt } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import { ack, gate, type Handlers, range, Service } from './support/service.js';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const url = 'mqtt://127.0.0.1:1';

let clock: PausedClock;
let broker: MemoryMqtt;
let services: Service[];

beforeEach(() => {
  clock = new PausedClock();
  broker = new MemoryMqtt(clock);
  services = [];
});

afterEach(() => Promise.all(services.map((service) => service.close())));

async function start(
  handlers: Handlers,
  options: Partial<MqttOptions> = {},
  mqtt = broker.connector,
): Promise<Service> {
  const runtime = { clock, connectors: { mqtt, pubsub: undefined } };
  const service = await Service.create({ url, clientId: 'svc', ...options }, handlers, { runtime });
  services.push(service);
  await service.app.listen();
  await clock.settle();
  return service;
}

async function publish(topic: string, ...items: unknown[]): Promise<void> {
  for (const item of items) broker.publish({ topic, payload: Buffer.from(JSON.stringify(item)) });
  await clock.settle();
}

describe('by default', () => {
  test('a retry runs at its time, to the millisecond', async () => {
    const service = await start({
      t: (_, { attempt }) => (attempt === 1 ? HandlerOutcome.retryAfter('6h') : undefined),
    });
    await publish('t', 1);
    expect(service.server.waiting()).toEqual([{ handler: 't', attempt: 2, dueAt: clock.now() + 6 * HOUR }]);
    await clock.advance(6 * HOUR - 1);
    expect([service.seen.length, service.server.health().handlers.t.waiting]).toEqual([1, 1]);
    await clock.advance(1);
    expect([service.seen.length, service.server.health().handlers.t.waiting]).toEqual([2, 0]);
  });

  test("a message's 100th error shelves it, counted across a restart", async () => {
    const handlers: Handlers = { t: [() => Promise.reject(new Error('down')), { backoff: () => '1m' }] };
    const first = await start(handlers);
    await publish('t', 1);
    await clock.advance(49 * MINUTE);
    await first.close();
    const second = await start(handlers);
    await clock.advance(HOUR);
    expect([first.seen.length, second.seen.length]).toEqual([50, 50]);
    expect(second.letters).toMatchObject([{ reason: 'failed 100 times: down', topic: undefined }]);
  });

  test('a handler times out after ten minutes', async () => {
    const service = await start({
      t: (_, { attempt, signal }) =>
        attempt === 1 && new Promise((resolve) => signal.addEventListener('abort', resolve)),
    });
    await publish('t', 1);
    await clock.advance(10 * MINUTE - 1);
    expect(service.codes).toEqual([]);
    await clock.advance(1001);
    expect([service.codes[0], service.seen.length]).toEqual(['HANDLER_TIMEOUT', 2]);
  });
});

describe('a delivery that was parked for blocking acknowledgements', () => {
  test.each([
    ['ack', HandlerOutcome.ack(), []],
    ['retry', HandlerOutcome.retryAfter('1h'), [2]],
    ['dead letter', HandlerOutcome.deadLetter('no'), []],
  ])('runs once, and its %s replaces the record', async (_, outcome, attemptsAfterRestart) => {
    const { opened, open } = gate();
    const first = await start(
      { slow: () => opened.then(() => outcome), fast: ack },
      { properties: { receiveMaximum: 3 } },
    );
    await publish('slow', 0);
    await publish('fast', ...range(10));
    await clock.advance(999);
    expect(first.of('fast')).toHaveLength(2);
    await clock.advance(5 * MINUTE);
    expect([first.of('slow').length, first.of('fast').length]).toEqual([1, 10]);
    open();
    await first.close();

    const second = await start({ slow: ack, fast: ack });
    await clock.advance(2 * HOUR);
    expect(second.seen.map(({ delivery }) => delivery.attempt)).toEqual(attemptsAfterRestart);
  });
});

test('a backlog that moves is not parked, though its messages finish out of order', async () => {
  const service = await start({ t: [(n) => sleep(clock, n % 2 ? 70 : 330), { concurrency: 10 }] });
  await publish('t', ...range(400));
  const topics: string[] = [];
  broker.onPublish(({ topic, payload }) => payload.includes('"t"') && topics.push(topic));
  await clock.advance(10_000);
  expect([service.seen.length, topics]).toEqual([400, []]);
});

describe('the subscription of a removed handler', () => {
  test('has its messages shelved after a grace, and is then removed', async () => {
    await (await start({ 'old/+/x': ack, kept: ack })).close();
    await publish('old/1/x', 1, 2);
    const service = await start({ kept: ack });
    await clock.advance(MINUTE - 1);
    expect(service.letters).toEqual([]);
    await clock.advance(1);
    expect(service.letters.map(({ handler, delivery }) => `${handler} ${delivery.body.toString()}`).sort()).toEqual([
      '(no handler) 1',
      '(no handler) 2',
    ]);
    expect(service.errors).toMatchObject([
      { code: 'STALE_SUBSCRIPTION', message: expect.stringContaining("from 'old/+/x'") },
    ]);

    await publish('old/1/x', 3);
    expect(service.server.waiting()).toEqual([]);
  });

  test('stops doubling the messages of a handler that has joined a group', async () => {
    await (await start({ t: ack })).close();
    const service = await start({ t: ack }, { group: 'g' });
    await publish('t', 1);
    await clock.advance(MINUTE);
    await publish('t', 2);
    expect(service.payloads()).toEqual([1, 1, 2]);
  });
});

describe('a broker that', () => {
  /** The broker, with its answers to the handlers' subscriptions changed. */
  function answering(code: () => number): MqttConnector {
    return (request, listener) =>
      broker.connector(request, {
        ...listener,
        connected: (link) => {
          const subscribe = link.subscribe.bind(link);
          if (request.options.clientId === 'svc') {
            link.subscribe = async (requests) => (code() < 128 && (await subscribe(requests)), requests.map(code));
          }
          listener.connected(link);
        },
      });
  }

  test('grants less than QoS 1 is reported', async () => {
    const service = await start(
      { t: ack },
      {},
      answering(() => 0),
    );
    expect(service.errors).toMatchObject([{ code: 'QOS_DOWNGRADED', handler: 't' }]);
  });

  test('refuses a subscription after losing the session degrades health until it accepts', async () => {
    let code = 1;
    const service = await start(
      { t: ack },
      {},
      answering(() => code),
    );
    code = 135;
    const ignore = (): void => undefined;
    const rival = await broker.connector(
      { url, options: { clientId: 'svc', clean: true, protocolVersion: 5 } },
      { connected: ignore, message: ignore, closed: ignore },
    );
    await rival.end();
    await clock.advance(10_000);
    expect(service.codes).toEqual(['CLIENT_ID_TAKEN', 'SESSION_LOST', 'SUBSCRIPTION_REFUSED']);
    expect(service.problems()).toEqual([expect.stringContaining("refused the subscription to 't'")]);

    code = 1;
    await clock.advance(30_000);
    await publish('t', 1);
    expect([service.server.health().status, service.payloads()]).toEqual(['up', [1]]);
  });
});

describe('a broker that differs from Mosquitto', () => {
  it('may send one packet for overlapping filters, and each handler still gets it once', async () => {
    broker = new MemoryMqtt(clock, { mergeOverlapping: true });
    const service = await start({ 'a/+': ack, 'a/#': ack });
    await publish('a/b', 1);
    expect([service.payloads('a/+'), service.payloads('a/#')]).toEqual([[1], [1]]);
  });

  it('may give wildcards no retained messages, which fails start-up and names the other stores', async () => {
    broker = new MemoryMqtt(clock, { wildcardRetained: false });
    await expect(start({ a: ack })).rejects.toThrow(/did not come back to a wildcard.*RedisRetryStore/s);
  });

  it('may not announce a takeover, which is then inferred', async () => {
    broker = new MemoryMqtt(clock, { announceTakeover: false });
    const [first] = [await start({ a: ack }), await start({ a: ack })];
    await clock.advance(MINUTE);
    expect(first.errors.map(({ code }) => code)).toContain('CLIENT_ID_TAKEN');
  });
});
