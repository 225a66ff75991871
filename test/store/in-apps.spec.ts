import { Redis } from 'ioredis';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttServer, PostgresRetryStore, RedisRetryStore } from 'nestjs-outcomes/mqtt';
import { PubSubServer } from 'nestjs-outcomes/pubsub';
import type { TestApp } from 'nestjs-outcomes/testing';
import pg from 'pg';
import { type Kind, startJobs } from '../kit/app.js';
import { many } from './support.js';

const pool = new pg.Pool({ host: '127.0.0.1', port: 1 });
const STORES = {
  retained: {},
  Redis: { retryStore: new RedisRetryStore(new Redis({ port: 1, host: '127.0.0.1', lazyConnect: true })) },
  PostgreSQL: { retryStore: new PostgresRetryStore(pool) },
};
const retryOnce =
  (delay: string) =>
  (_: unknown, { attempt }: any) =>
    attempt === 1 && HandlerOutcome.retryAfter(delay);
const serverOf = (app: TestApp, kind: Kind) => app.get<any>(kind === 'mqtt' ? MqttServer : PubSubServer);
const attempts = (app: TestApp) => app.deliveries('jobs').map(({ attempt }) => attempt);

describe.each([
  ['mqtt', 'retained'],
  ['mqtt', 'PostgreSQL'],
  ['pubsub', 'Redis'],
  ['pubsub', 'PostgreSQL'],
] as const)('on %s with the %s store', (kind, store) => {
  const start = (handle: (payload: any, delivery: any) => unknown, handler = {}) =>
    startJobs(kind, handle, { handler, module: STORES[store] });

  it('a delay of three days outlasts a deploy and a crash, and is exact', async () => {
    const ids: string[] = [];
    const app = await start((payload, delivery) => (ids.push(delivery.id), retryOnce('3d')(payload, delivery)));
    await app[kind].publish('jobs', 1);
    await app.advance('1d');
    await app.restart();
    await app.restart({ crash: true });
    expect(app.waiting()).toEqual([{ handler: 'jobs', attempt: 2, dueIn: 2 * 86_400_000 }]);
    await app.advance(2 * 86_400_000 - 1);
    expect(attempts(app)).toEqual([1]);
    await app.advance(1);
    expect([attempts(app), ids[1], app.errors(), pool.totalCount]).toEqual([[1, 2], ids[0], [], 0]);
  });

  it('the last attempt needs no topic, and ends on the shelf', async () => {
    const app = await start(() => HandlerOutcome.retryAfter('6h'), { maxAttempts: 5 });
    await app[kind].publish('jobs', 1);
    await app.advance(24 * 3_600_000 - 1);
    expect(app.deadLetters()).toEqual([]);
    await app.advance(1);
    expect(app.deadLetters()).toMatchObject([{ reason: 'maxAttempts (5) reached', topic: undefined, attempts: 5 }]);
  });

  it('a full shelf gives up its invalid messages, and then makes letters wait without another run', async () => {
    let maxShelfBytes = 2500;
    const app = await startJobs(kind, () => HandlerOutcome.deadLetter('no'), {
      module: () => ({ ...STORES[store], maxShelfBytes }),
    });
    await app[kind].publish('jobs', '{broken');
    for (const n of many(3, Number)) await app[kind].publish('jobs', String(n).padEnd(1000));
    await app.advance('5m');
    expect(app.errors().map(({ code }) => code)).toEqual(['INVALID_MESSAGE', 'LETTER_DISCARDED']);
    expect([app.deadLetters().length, app.waiting().length]).toEqual([3, 1]);
    expect(serverOf(app, kind).health().handlers.jobs).toMatchObject({
      status: 'degraded',
      problems: [expect.stringContaining('maxShelfBytes (2500)')],
    });
    maxShelfBytes = 5000;
    await app.restart();
    await app.advance('1m');
    expect(app.deadLetters().at(-1)).toMatchObject({ payload: 2, reason: 'no', attempts: 1 });
    expect([app.waiting(), serverOf(app, kind).health().status]).toEqual([[], 'up']);
  });

  it('a record whose handler has a new name goes to that handler after a minute', async () => {
    const app = await start(() => undefined);
    const own = kind === 'pubsub' ? { createWithTopic: 'other', maxLease: '1s' } : {};
    await serverOf(app, kind).subscribe('other', retryOnce('2s'), { ...own, name: 'old' });
    await app[kind].publish('other', 1);
    await app.advance('1s');
    await app[kind].publish('other', 2);
    await app.restart();
    await serverOf(app, kind).subscribe('other', () => undefined, { ...own, name: 'new' });
    await app.advance('59s');
    expect(app.deliveries('new')).toEqual([]);
    await app.advance('6s');
    expect(app.deliveries('new')).toMatchObject([1, 2].map((payload) => ({ payload, attempt: 2 })));
  });

  it('a message that is running at crash after crash ends as a dead letter, and its neighbour runs alone', async () => {
    const hangs = new Promise(() => undefined);
    let crashes = 0;
    const app = await start((n) => (n === 1 || crashes < 3) && hangs);
    for (const n of [0, 1]) await app[kind].publish('jobs', n, { wait: false });
    while (app.deadLetters().length === 0 && crashes < 8) {
      crashes++;
      await app.restart({ crash: true, wait: false });
      await app.advance('61s', { wait: false });
    }
    expect([crashes, app.deadLetters()]).toMatchObject([5, [{ payload: 1, reason: expect.stringMatching(/alone/) }]]);
    expect(app.deliveries('jobs').filter(({ outcome }) => outcome?.kind === 'ack')).toMatchObject([{ payload: 0 }]);
  });
});

describe('on MQTT', () => {
  it('a letter that waits for room on the shelf goes to its topic at once, and only once', async () => {
    const options = { module: { maxShelfBytes: 1 }, handler: { deadLetterTopic: 'dead' } };
    const app = await startJobs('mqtt', () => HandlerOutcome.deadLetter('no'), options);
    for (const n of [1, 2]) await app.mqtt.publish('jobs', n);
    await app.advance('5m');
    expect([app.mqtt.published('dead').map(({ payload }) => payload), app.waiting().length]).toEqual([[1, 2], 1]);
  });

  it.each(['retained', 'Redis'] as const)('a service that gains a group takes its records along: %s', async (store) => {
    let group: string | undefined;
    const app = await startJobs('mqtt', retryOnce('2s'), { module: () => ({ ...STORES[store], group }) });
    await app.mqtt.publish('jobs', 1);
    group = 'workers';
    await app.restart();
    await app.advance('2s');
    expect(attempts(app)).toEqual([1, 2]);
  });

  it.each(['retained', 'Redis'] as const)('a record that no handler matches degrades health: %s', async (store) => {
    const app = await startJobs('mqtt', () => undefined, { module: STORES[store] });
    await app.get(MqttServer).subscribe('removed', retryOnce('2s'));
    await app.mqtt.publish('removed', 1);
    await app.restart();
    await app.advance('65s');
    expect(app.errors()).toMatchObject([{ code: 'RECORD_STRANDED', message: expect.stringContaining("'removed'") }]);
    for (let minute = 0; minute < 10; minute++) {
      await app.advance('1m');
      expect(app.get(MqttServer).health().status).toBe('degraded');
    }
    await app.get(MqttServer).subscribe('removed', () => undefined);
    await app.advance('3m');
    expect([app.deliveries('removed').length, app.get(MqttServer).health().status]).toEqual([2, 'up']);
  });
});

describe('on Pub/Sub with a store', () => {
  const module = STORES.Redis;

  it('a parked message comes back with its attributes, key and publish time', async () => {
    const seen: object[] = [];
    const handle = (payload: unknown, { id, headers, orderingKey, publishTime, body, attempt }: any) => {
      seen.push({ id, headers: { ...headers }, orderingKey, publishTime, body: String(body), payload });
      return attempt < 3 && HandlerOutcome.retryAfter(attempt === 1 ? '2h' : '1s');
    };
    const app = await startJobs('pubsub', handle, { module });
    await app.pubsub.publish('jobs', { n: 'é' }, { headers: { tenant: 'acme' }, orderingKey: 'k' });
    await app.advance('3h');
    expect([attempts(app), seen]).toEqual([[1, 2, 3], many(3, () => seen[0])]);
    expect(app.pubsub.published('jobs')).toHaveLength(1);
  });

  it.each([
    ['10m', {}, 'held'],
    ['601s', {}, 'parked'],
    ['31s', { maxLease: '30s' }, 'parked'],
  ])('a delay of %s under %j is %s', async (delay, handler, fate) => {
    const app = await startJobs('pubsub', retryOnce(delay), { module, handler });
    await app.pubsub.publish('jobs', 1);
    await app.restart({ crash: true });
    await app.advance(delay);
    // A new process counts a held message's attempts afresh.
    expect(attempts(app).slice(0, 2)).toEqual(fate === 'held' ? [1, 1] : [1, 2]);
  });

  it('a message of an ordered subscription is held, so that its key stays in order', async () => {
    const subscriptions = { jobs: { topic: 'jobs', ordering: true } };
    const handle = (n: number, { attempt }: any) =>
      n === 1 && attempt < 3 && HandlerOutcome.retryAfter(attempt === 1 ? '30m' : '2h');
    const app = await startJobs('pubsub', handle, { module, subscriptions });
    for (const n of [1, 2]) await app.pubsub.publish('jobs', n, { orderingKey: 'k' });
    await app.advance('30m');
    expect(app.deliveries('jobs').map(({ payload }) => payload)).toEqual([1, 1, 1, 2]);
    expect(app.errors()).toMatchObject([{ code: 'DELAY_BEYOND_LEASE' }]);
  });

  it("a parked message's letter waits for its topic without another run", async () => {
    let runs = 0;
    const handle = () => (++runs === 1 ? HandlerOutcome.retryAfter('2h') : HandlerOutcome.deadLetter('no'));
    const app = await startJobs('pubsub', handle, { module, handler: { deadLetterTopic: 'dead' } });
    await app.pubsub.publish('jobs', 1);
    app.pubsub.failNextPublish('dead');
    await app.advance('3h');
    expect([runs, app.deadLetters(), app.waiting()]).toMatchObject([2, [{ topic: 'dead', attempts: 2 }], []]);
  });
});

describe('on Pub/Sub with no store', () => {
  it('a refused delay does not spend every attempt at once', async () => {
    const handler = { maxAttempts: 5, deadLetterTopic: 'dead' };
    const app = await startJobs('pubsub', () => HandlerOutcome.retryAfter('6h'), { handler });
    await app.pubsub.publish('jobs', 1);
    await app.advance(3 * 3_600_000 - 1);
    expect([attempts(app), app.deadLetters()]).toEqual([[1, 2, 3, 4], []]);
  });

  it('nor under a dead-letter policy where each delivery goes to another replica', async () => {
    const subscriptions = { jobs: { topic: 'jobs', deadLetterPolicy: { topic: 'done', maxAttempts: 50 } } };
    const app = await startJobs('pubsub', () => HandlerOutcome.retryAfter('6h'), { subscriptions });
    await app.pubsub.publish('jobs', 1);
    await app.restart({ crash: true });
    await app.advance('5m');
    expect(attempts(app)).toEqual([1, 2, 3]);
  });

  it('a delivery that the service counts past maxAttempts is not run', async () => {
    const subscriptions = { jobs: { topic: 'jobs', deadLetterPolicy: { topic: 'done', maxAttempts: 50 } } };
    const handler = { maxAttempts: 3, deadLetterTopic: 'dead' };
    let runs = 0;
    const app = await startJobs('pubsub', () => new Promise(() => runs++), { handler, subscriptions });
    await app.pubsub.publish('jobs', 1, { wait: false });
    for (let crash = 0; crash < 3; crash++) {
      await app.restart({ crash: true, wait: false });
      await app.advance('61s', { wait: false });
    }
    expect([runs, app.deadLetters()]).toMatchObject([3, [{ reason: expect.stringMatching(/^maxAttempts \(3\)/) }]]);
  });
});
