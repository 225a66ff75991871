import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttPublisher } from 'nestjs-outcomes/mqtt';
import { PubSubPublisher } from 'nestjs-outcomes/pubsub';
import { buildDelivery, buildMqttDelivery, buildPubSubDelivery } from 'nestjs-outcomes/testing';
import { startJobs } from '../kit/app.js';

describe.each(['mqtt', 'pubsub'] as const)('on %s', (kind) => {
  const Publisher = kind === 'mqtt' ? MqttPublisher : PubSubPublisher;

  it('delivery.id is its own for each message, and the same through retries, errors and a crash', async () => {
    const ids: Record<number, string[]> = { 1: [], 2: [] };
    const app = await startJobs(kind, (n, { id }) => {
      if (ids[n].push(id) === 2) throw new Error('down');
      return ids[n].length < 4 && HandlerOutcome.retryAfter('10s');
    });
    for (const n of [1, 2]) await app[kind].publish('jobs', n);
    await app.advance('15s');
    await app.restart({ crash: true });
    await app.advance('20m');
    expect(Object.values(ids).map((seen) => [seen.length, new Set(seen).size])).toEqual([
      [4, 1],
      [4, 1],
    ]);
    expect(ids[1][0]).not.toBe(ids[2][0]);
  });

  it.each([
    ['when its run starts', {}, [1], [1, 2, 3]],
    ['for orderBy too, and again only after a wait', { orderBy: () => 'key' }, [1, 2, 3], [1, 2, 3, 2, 3]],
  ])('a body is decoded %s', async (_, options, whileBlocked, inAll) => {
    const decoded: number[] = [];
    let release = () => {};
    const blocked = new Promise<void>((resolve) => (release = resolve));
    const codec = { decode: (body: Buffer) => (decoded.push(Number(body)), Number(body)) };
    const app = await startJobs(kind, () => blocked, { handler: { concurrency: 1, codec, ...options } });
    for (const n of [1, 2, 3]) await app[kind].publish('jobs', n, { wait: false });
    expect(decoded).toEqual(whileBlocked);
    release();
    await app.settle();
    expect(decoded).toEqual(inAll);
    expect(app.deliveries('jobs').map(({ payload }) => payload)).toEqual([1, 2, 3]);
  });

  it('a decode that returns a promise is an error that quotes nothing', async () => {
    const codec = { decode: (body: Buffer) => Promise.reject(new Error(String(body))) };
    const app = await startJobs(kind, () => undefined, { handler: { codec } });
    await app[kind].publish('jobs', 'secret');
    expect(app.errors()).toMatchObject([{ message: expect.stringMatching(/retried.*: decode returned a promise/) }]);
  });

  it('a codec needs only the half that is used', async () => {
    const encoding = { codec: { encode: () => '7' } };
    const app = await startJobs(kind, () => undefined, { module: encoding, handler: { codec: 'json' } });
    await app.get<any>(Publisher).publish('jobs', 'anything');
    await app.settle();
    expect(app.deliveries('jobs')[0].payload).toBe(7);
    await expect(startJobs(kind, () => undefined, { module: encoding })).rejects.toThrow(/'jobs'.*codec.*with decode/);
    const handler = { codec: { decode: async () => 1 } };
    await expect(startJobs(kind, () => undefined, { handler })).rejects.toThrow(/not async.*'bytes' and a pipe/);
    const decoding = await startJobs(kind, () => undefined, { module: { codec: { decode: String } } });
    await expect(decoding.get<any>(Publisher).publish('jobs', 1)).rejects.toThrow(/'codec' has no encode/);
  });
});

it('builds deliveries for unit tests', () => {
  expect(buildDelivery({ attempt: 3, body: { n: 1 } })).toMatchObject({
    attempt: 3,
    headers: {},
    body: Buffer.from('{"n":1}'),
    signal: { aborted: false },
  });
  expect(buildPubSubDelivery({ id: '7', orderingKey: 'k' })).toMatchObject({ id: '7', attempt: 1, orderingKey: 'k' });
  const delivery = buildMqttDelivery({ topic: 'meters/7', filter: 'meters/+', headers: { site: 'a' }, id: 'x' });
  expect([delivery.id, delivery.params, delivery.headers, delivery.getTopic()]).toEqual([
    'x',
    ['7'],
    { site: 'a' },
    'meters/7',
  ]);
});
