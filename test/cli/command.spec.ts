import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { PubSub } from '@google-cloud/pubsub';
import { Cluster } from 'ioredis';
import { HandlerOutcome } from 'nestjs-outcomes';
import { RedisRetryStore } from 'nestjs-outcomes/mqtt';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { type Broker, mqttBroker, pubsubBroker } from '../contract/brokers.js';
import { type Harness, type Setup, startApp } from '../contract/harness.js';
import { INSTALLED_DATABASES, startDatabase } from '../support/databases.js';
import { findMosquitto, startMosquitto } from '../support/mosquitto.js';
import { endPool } from '../support/postgres.js';
import { findRedis, startRedisCluster } from '../support/redis.js';
import { retryStoreAt } from '../support/retry-store.js';
import { freePort, until } from '../support/wait.js';

async function command(args: string[], { input = '', env = {} } = {}) {
  const child = spawn(process.execPath, ['--import', './test/support/run-typescript.js', 'lib/cli/main.ts', ...args], {
    env: { ...process.env, MQTT_URL: '', ...env },
  });
  child.stdin.end(input);
  const [out, err, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
  return { out, err, code };
}

const apps: Harness[] = [];
const start = async (...args: Parameters<typeof startApp>) => apps[apps.push(await startApp(...args)) - 1];
afterEach(() => Promise.all(apps.splice(0).map(({ app }) => app.close())));

describe('the command on MQTT', () => {
  let url: string;
  let broker: Broker;
  beforeAll(async () => {
    const server = findMosquitto() ? await startMosquitto() : await startLocalBrokers({ pubsub: false });
    url = 'url' in server ? server.url : server.mqttUrl;
    broker = await mqttBroker(url, () => ('stop' in server ? server.stop() : server.close()));
  });
  afterAll(() => broker.stop());

  /** A service whose first `count` messages die. */
  async function shelve(count: number, body: string, reason: string, setup: Setup = {}) {
    const handle = () => t.calls.length <= count && HandlerOutcome.deadLetter(reason);
    const t: Harness = await start(broker, { handle, options: { codec: 'text' }, ...setup });
    let dead = 0;
    t.server.on('deadLetter', () => dead++);
    for (let sent = 0; sent < count; sent += 500) {
      await Promise.all(
        Array.from({ length: Math.min(500, count - sent) }, () => t.send(body, { 'x-retry-count': '4' })),
      );
    }
    await until(() => dead === count, 60_000);
    const run = (words: string, options?: object) =>
      command([...words.split(' '), '--url', url, '--service', t.address], options);
    return { t, run };
  }

  it('lists a letter with its reason, and replays it to its own handler as a first attempt', async () => {
    const { t, run } = await shelve(1, 'body', 'no stock');
    const bystander: unknown[] = [];
    await t.server.subscribe(t.address, (payload: unknown) => bystander.push(payload), {
      name: 'other',
      codec: 'text',
    });
    const { out, code } = await run('dead list --json');
    expect(code).toBe(0);
    expect(JSON.parse(out)).toMatchObject([{ handler: t.address, reason: 'no stock', attempts: 5, bytes: 4 }]);
    expect((await run('dead list --handler other')).out).toBe(
      `The shelf under 'nestjs-outcomes/${t.address}' has no letter of the handler 'other'.\n`,
    );

    expect((await run('dead replay --all')).out).toBe('Replayed 1.\n');
    await t.outcomes(2);
    expect(t.calls[1]).toMatchObject({ payload: 'body', delivery: { attempt: 1 } });
    expect([t.calls[1].delivery.headers, bystander]).toEqual([{}, []]);
  }, 60_000);

  it('prints escape codes as text, and asks before it purges', async () => {
    const hostile = 'a\x1b[2J\x9b\u202e\rb';
    const { run } = await shelve(1, hostile, hostile);
    const list = await run('dead list');
    const [id] = /^[\da-f-]{36}/m.exec(list.out)!;
    const [shown, json] = await Promise.all([run(`dead show ${id}`), run(`dead show ${id} --json`)]);
    expect(list.out + shown.out + json.out).toMatch(/^[\n -~]*$/);
    expect(shown.out).toMatch(/\n\na\\u\{1b\}\[2J\\u\{9b\}\\u\{202e\}\\u\{d\}b\n$/);
    expect(JSON.parse(json.out).body).toBe(hostile);

    expect(await run('dead purge --all')).toMatchObject({
      code: 4,
      err: expect.stringMatching(/Delete 1 dead letter/),
    });
    expect(await run(`dead purge ${id}`, { input: 'y\n' })).toMatchObject({ code: 0, out: 'Purged 1.\n' });
    expect((await run(`dead show ${id}`)).code).toBe(3);
  }, 60_000);

  it('lists a shelf of 10,000 whole', async () => {
    const { run } = await shelve(10_000, 'body', 'no stock');
    const letters = JSON.parse((await run('dead list --json')).out);
    expect([letters.length, new Set(letters.map(({ id }: any) => id)).size]).toEqual([10_000, 10_000]);
  }, 120_000);

  it('lists what waits, with the address from the environment', async () => {
    const t = await start(broker, { handle: () => HandlerOutcome.retryAfter('1h') });
    await t.send();
    await until(() => t.server.waiting().length);
    const { out } = await command(['waiting', 'list', '--service', t.address], { env: { MQTT_URL: url } });
    expect(out.split('\n')).toEqual([
      expect.stringMatching(/^ID +HANDLER +TOPIC +ATTEMPTS +DUE +OWNER$/),
      expect.stringContaining(new Date(t.server.waiting()[0].dueAt).toISOString()),
      '',
    ]);
  });

  it("hands a retired member's share to its group, and ends its session", async () => {
    const group = randomUUID();
    const retired = await start(broker, { moduleOptions: { group, clientId: `${group}-1` } });
    await retired.app.close();
    const t = await start(broker, { moduleOptions: { group, clientId: `${group}-0` } }, retired.address);
    for (let n = 0; n < 10; n++) await t.send(n);
    await t.outcomes(5);

    const { out } = await command(['drain', `${group}-1`, '--yes', '--url', url, '--service', group]);
    expect(out).toBe('Handed 5 to the service, and ended the session.\n');
    for (let n = 10; n < 14; n++) await t.send(n);
    await t.outcomes(14);
    expect(t.calls.map(({ payload }) => payload).sort((a, b) => a - b)).toEqual([...Array(14).keys()]);
  }, 60_000);

  it('runs and purges what waits, and asks before it purges', async () => {
    const t = await start(broker, { handle: () => HandlerOutcome.retryAfter('1h') });
    const run = (words: string, options?: object) =>
      command([...words.split(' '), '--url', url, '--service', t.address], options);
    await t.send();
    await until(() => t.server.waiting().length);
    expect(await run(`waiting run ${t.calls[0].delivery.id}`)).toMatchObject({ code: 0, out: 'Made 1 due now.\n' });
    await until(() => t.server.waiting()[0]?.attempt === 3);
    expect(await run('waiting purge --all')).toMatchObject({
      code: 4,
      err: expect.stringMatching(/Delete 1 waiting retry/),
    });
    expect(await run('waiting purge --all', { input: 'y\n' })).toMatchObject({ code: 0, out: 'Purged 1.\n' });
    expect([t.server.waiting(), (await run('waiting run nothing')).code]).toEqual([[], 3]);
  }, 60_000);

  it('does not take a mistyped service for an empty one', async () => {
    const result = await command(['dead', 'list', '--url', url, '--service', 'typo']);
    expect(result).toEqual({ code: 3, out: '', err: expect.stringMatching(/^No service has used.*typo/) });
  });

  (findRedis() ? it : it.skip)(
    'works on a Redis cluster, through any of its nodes',
    async () => {
      const cluster = await startRedisCluster();
      const client = new Cluster(cluster.seeds, { keyPrefix: 'app:' });
      try {
        const { t } = await shelve(1, 'body', 'no stock', {
          moduleOptions: { retryStore: new RedisRetryStore(client) },
        });
        const run = async (words: string, REDIS_URL: string) => {
          const args = `${words} --redis env --key-prefix app: --service ${t.address} --json`.split(' ');
          return JSON.parse((await command(args, { env: { REDIS_URL } })).out);
        };
        for (const node of cluster.nodes) expect(await run('dead list', node.url)).toHaveLength(1);
        expect(await run('dead replay --all', cluster.nodes[0].url)).toEqual({ replayed: 1 });
        expect(await t.outcomes(2)).toEqual(['deadLetter', 'ack']);
        await t.app.close();
      } finally {
        client.disconnect();
        await cluster.stop();
      }
    },
    60_000,
  );

  it('has help, and exit codes that tell usage from failure, with no password in sight', async () => {
    const closed = `mqtt://user:hunter2@127.0.0.1:${await freePort()}`;
    const lines = [
      '--help',
      'dead lisp',
      'dead purge',
      'dead list --service svc',
      `dead list --service svc --url ${closed}`,
      `dead list --service svc --redis ${closed}`,
      `dead list --service svc --postgres ${closed}`,
    ];
    const results = await Promise.all(lines.map((line) => command(line.split(' '))));
    expect(results.map(({ code }) => code)).toEqual([0, 2, 2, 2, 1, 2, 2]);
    expect(results.map(({ err }) => err).join()).not.toContain('hunter2');
    expect(results[0].out).toContain('dead replay ID|--all');
    expect(results[4].err).toMatch(/^Cannot connect to the MQTT broker at mqtt:\/\/127(?!.*hunter2)/);
  }, 60_000);
});

it('replays a Pub/Sub dead-letter subscription to a topic', async () => {
  const local = await startLocalBrokers({ mqtt: false });
  const broker = pubsubBroker(local.pubsubHost, () => local.close());
  const client = new PubSub({ projectId: 'contract' });
  const [topic] = await client.createTopic('dead');
  await topic.createSubscription('dead-letters');
  await client.close();
  const t: Harness = await start(broker, {
    options: { deadLetterTopic: 'dead' },
    handle: () => t.calls.length === 1 && HandlerOutcome.deadLetter('no stock'),
  });
  await t.send({ id: 1 }, { colour: 'red' });
  await t.outcomes(1);

  const args = `dead replay --all --subscription dead-letters --topic ${t.address} --project contract`;
  expect(await command(args.split(' '))).toMatchObject({ code: 0, out: 'Replayed 1.\n' });
  expect(await t.outcomes(2)).toEqual(['deadLetter', 'ack']);
  expect(t.calls[1].delivery.headers).toEqual({ colour: 'red' });
  await t.app.close();
  await broker.stop();
}, 60_000);

for (const name of INSTALLED_DATABASES) {
  it(`works on a Pub/Sub service's store in ${name}`, async () => {
    const [local, database] = [await startLocalBrokers({ mqtt: false }), await startDatabase(name)];
    const broker = pubsubBroker(local.pubsubHost, () => local.close());
    const retryStore = await retryStoreAt(database.url);
    const outcomes = [HandlerOutcome.retryAfter('3d'), HandlerOutcome.deadLetter('no stock')];
    const t = await start(broker, { moduleOptions: { retryStore }, handle: () => outcomes.shift() });
    const run = (words: string) => command([...words.split(' '), `--${name}`, database.url, '--json']);
    const result = async (words: string) => JSON.parse((await run(`${words} --service ${t.address}`)).out);
    try {
      await t.send({ id: 1 }, { colour: 'red' });
      await until(() => t.server.health().handlers[t.address].waiting);
      const { id } = t.calls[0].delivery;
      expect(await result('waiting list')).toMatchObject([{ messageId: id, attempts: 1 }]);
      expect(await result(`waiting run ${id}`)).toEqual({ due: 1 });
      await t.outcomes(2);
      expect(await result(`dead show ${id}`)).toMatchObject({ reason: 'no stock', headers: { colour: 'red' } });
      expect((await run(`dead replay --all --subscription ${t.address}`)).code).toBe(0);
      expect(await t.outcomes(3)).toEqual(['retry', 'deadLetter', 'ack']);
      expect(t.calls.map(({ delivery }) => [delivery.id, delivery.attempt])).toEqual([1, 2, 1].map((n) => [id, n]));
      expect(await run('dead list --service typo')).toMatchObject({
        code: 3,
        err: expect.stringContaining("named 'typo'"),
      });
      const elsewhere =
        name === 'redis' ? ['--redis', `${database.url}/99`] : ['--postgres', database.url, '--table', 'nope'];
      expect(await command(['dead', 'list', '--service', t.address, ...elsewhere])).toMatchObject({
        code: 1,
        err: expect.stringMatching(/DB index is out of range|no table 'nope'/),
      });
    } finally {
      await t.app.close();
      await (name === 'redis' ? retryStore.client.quit() : endPool(retryStore.pool));
      await Promise.all([broker.stop(), database.stop()]);
    }
  }, 90_000);
}
