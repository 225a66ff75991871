import { DEAD_LETTER_HEADERS, HandlerOutcome, RETRY_COUNT_HEADER } from 'nestjs-outcomes';
import { StoreOperations } from 'nestjs-outcomes/mqtt';
import { sleep, until } from '../../support/wait.js';
import { headersOf, onMosquitto } from './support/scene.js';
import { ack, type Handle, range } from './support/service.js';
import { TestStore } from './support/test-store.js';

const retryOnce =
  (delay: number): Handle =>
  (_, { attempt }) =>
    attempt === 1 ? HandlerOutcome.retryAfter(delay) : HandlerOutcome.ack();

describe('the copy of a retry', () => {
  for (const qos of [1, 0] as const) {
    onMosquitto(`has the same bytes and headers and a rising count at QoS ${qos}, up to the cap`, async (scene) => {
      const [heard, dead] = [await scene.listen('meters/readings'), await scene.listen('dead/readings')];
      const service = await scene.service({
        'meters/readings': [
          () => HandlerOutcome.retryAfter(400),
          { qos, maxAttempts: 3, deadLetterTopic: 'dead/readings' },
        ],
      });
      await scene.publish('meters/readings', '{ "meter": 7 }', { qos, properties: { userProperties: { site: 'a' } } });
      await until(() => dead.length === 1 && heard.length === 3 && service.letters.length === 1);

      expect(heard.map(({ payload }) => String(payload))).toEqual(Array(3).fill('{ "meter": 7 }'));
      expect(heard.map((packet) => [packet.qos, packet.retain])).toEqual(range(3).map(() => [qos, false]));
      expect(heard.map(headersOf)).toEqual([
        { site: 'a' },
        { site: 'a', [RETRY_COUNT_HEADER]: '1', 'x-retry-id': expect.any(String) },
        { site: 'a', [RETRY_COUNT_HEADER]: '2', 'x-retry-id': expect.any(String) },
      ]);
      for (const n of [1, 2]) expect(heard[n].at - service.seen[n - 1].at).toBeGreaterThanOrEqual(400);
      expect(service.seen.map(({ delivery }) => [delivery.attempt, delivery.headers])).toEqual([
        [1, { site: 'a' }],
        [2, { site: 'a', [RETRY_COUNT_HEADER]: '1' }],
        [3, { site: 'a', [RETRY_COUNT_HEADER]: '2' }],
      ]);
      expect(String(dead[0].payload)).toBe('{ "meter": 7 }');
      expect(headersOf(dead[0])).toEqual({
        site: 'a',
        [RETRY_COUNT_HEADER]: '2',
        [DEAD_LETTER_HEADERS.id]: service.seen[0].delivery.id,
        [DEAD_LETTER_HEADERS.reason]: 'maxAttempts (3) reached',
        [DEAD_LETTER_HEADERS.source]: 'meters/readings',
        [DEAD_LETTER_HEADERS.attempts]: '3',
        [DEAD_LETTER_HEADERS.time]: expect.any(String),
      });
      expect(service.letters[0].topic).toBe('dead/readings');
    });
  }

  onMosquitto("keeps a device's bytes and properties, and so does the dead letter", async (scene) => {
    const [heard, dead] = [await scene.listen('raw'), await scene.listen('dead')];
    const service = await scene.service({
      raw: [() => HandlerOutcome.retryAfter(1100), { codec: 'bytes', maxAttempts: 2, deadLetterTopic: 'dead' }],
    });
    const bytes = Buffer.from([0xff, 0x00, 0x80]);
    const kept = { contentType: 'application/cbor', responseTopic: 'replies', correlationData: Buffer.from([0, 9]) };
    const userProperties = { hop: ['a', 'b'], site: 'Zürich' };
    await scene.publish('raw', bytes, { properties: { ...kept, userProperties, messageExpiryInterval: 600 } });
    await until(() => dead.length === 1 && heard.length === 2);

    for (const packet of [heard[1], dead[0], service.seen[1].delivery.getPacket()]) {
      expect(packet).toMatchObject({ payload: bytes, properties: { ...kept, userProperties } });
      expect(packet.properties.messageExpiryInterval).toBeLessThan(600);
      expect(packet.properties.messageExpiryInterval).toBeGreaterThan(500);
    }
    expect(service.seen[1].delivery.firstReceivedAt).toEqual(service.seen[0].delivery.firstReceivedAt);
  });

  onMosquitto(
    'is not published after an error, on a filter, with retryTopic: false, or once expired',
    async (scene) => {
      const heard = await scene.listen('t/#');
      const failOnce: Handle = (_, { attempt }) => (attempt === 1 ? Promise.reject(new Error('no')) : undefined);
      const service = await scene.service({
        't/error': [failOnce, { backoff: { initial: 50 } }],
        't/filter/+': retryOnce(50),
        't/command': [retryOnce(50), { retryTopic: false }],
        't/expiring': retryOnce(2100),
      });
      for (const topic of ['t/error', 't/filter/x', 't/command']) await scene.publish(topic, 1);
      await scene.publish('t/expiring', 1, { properties: { messageExpiryInterval: 2 } });
      await until(() => service.seen.length === 7 && service.letters.length === 1);
      await scene.publish('t/end', 1);
      await until(() => heard.at(-1)?.topic === 't/end');

      expect(heard).toHaveLength(5);
      expect(service.of('t/command')[1].delivery.headers).toEqual({ [RETRY_COUNT_HEADER]: '1' });
    },
  );

  onMosquitto('goes to a named retryTopic, from which it reaches the replica that holds it', async (scene) => {
    const heard = await scene.listen('retries');
    const replica = (clientId: string) =>
      scene.service({ 'meters/+': [retryOnce(50), { retryTopic: 'retries' }] }, { clientId, group: 'meters' });
    const replicas = [await replica('a'), await replica('b')];
    await scene.publishAll('meters/7', range(10));
    await until(() => heard.length === 10 && replicas.flatMap(({ seen }) => seen).length === 20);

    for (const { seen } of replicas) {
      const [first, second] = [1, 2].map((n) => seen.filter(({ delivery }) => delivery.attempt === n));
      expect(first.length).toBeGreaterThan(0);
      expect(new Set(second.map(({ payload }) => payload))).toEqual(new Set(first.map(({ payload }) => payload)));
      expect(second[0].delivery).toMatchObject({ topic: 'meters/7', params: ['7'] });
    }
  });

  onMosquitto(
    'is run by its holder only, so three services that retry run a message four times each',
    async (scene) => {
      const heard = await scene.listen('orders');
      const services = await Promise.all(
        ['a', 'b', 'c'].map((clientId) =>
          scene.service({ orders: [() => HandlerOutcome.retryAfter(50), { maxAttempts: 4 }] }, { clientId }),
        ),
      );
      await scene.publish('orders', 1);
      await until(() => services.every(({ letters }) => letters.length > 0) && heard.length >= 10);
      await sleep(300);

      for (const { seen } of services) expect(seen.map(({ delivery }) => delivery.attempt)).toEqual([1, 2, 3, 4]);
      expect(heard).toHaveLength(10);
    },
  );

  onMosquitto(
    'is replaced by its record where the broker refuses it',
    async (scene) => {
      const service = await scene.service({ readonly: retryOnce(50) }, { username: 'svc' });
      await scene.publish('readonly', 1);
      await until(() => service.seen.length === 2);
      expect(service.errors).toMatchObject([{ code: 'COPY_FAILED', handler: 'readonly' }]);
    },
    { acl: ['topic readwrite #', 'user svc', 'topic read readonly', 'topic readwrite nestjs-outcomes/#'] },
  );

  onMosquitto(
    'is replaced by its record where it does not come back, however many are due',
    async (scene) => {
      const service = await scene.service({ in: [retryOnce(50), { retryTopic: 'void' }] }, { username: 'svc' });
      await scene.publishAll('in', range(900));
      // Fifty every three seconds would take 54 s.
      await until(() => service.seen.length === 1800, 30_000);
      expect(new Set(service.payloads().slice(900)).size).toBe(900);
    },
    {
      acl: ['topic readwrite #', 'user svc', 'topic read in', 'topic write void', 'topic readwrite nestjs-outcomes/#'],
    },
  );

  onMosquitto(
    'does not push fresh messages out of the queue when 2,500 fall due together',
    async (scene, broker) => {
      const store = new TestStore();
      const first = await scene.service({ due: retryOnce(3_600_000), fresh: ack }, { retryStore: store });
      await scene.publishAll('due', range(2500));
      await until(() => store.records.size === 2500, 30_000);
      await first.close();
      const operations = await StoreOperations.open({ service: 'svc', retryStore: store });
      expect(await operations.runWaiting('all')).toBe(2500);
      await operations.close();

      const options = { retryStore: store, properties: { receiveMaximum: 10 } };
      const second = await scene.service({ due: ack, fresh: ack }, options);
      await scene.publishAll('fresh', range(200));
      await until(() => second.seen.length === 2700 && store.records.size === 0, 60_000);
      expect(broker.log()).not.toMatch(/being dropped/);
    },
    { recent: true, config: 'max_queued_messages 300' },
  );

  onMosquitto(
    'is published after an outage in which it fell due, while status and health follow the broker',
    async (scene, broker) => {
      const heard = await scene.listen('t', { clientId: 'watcher', clean: false });
      const service = await scene.service({ t: retryOnce(1000) }, { reconnectPeriod: 200 });
      const statuses: string[] = [];
      service.server.status.subscribe((status) => statuses.push(status));
      await scene.publish('t', 1);
      await until(() => service.server.waiting().length === 1);
      await sleep(100);

      await broker.stop();
      await until(() => service.problems().some((problem) => problem.includes(`127.0.0.1:${broker.port}`)));
      expect(service.server.health()).toMatchObject({
        status: 'degraded',
        handlers: { t: { connection: 'reconnecting' } },
      });
      await sleep(1200);
      await broker.start();

      await until(() => heard.some((packet) => headersOf(packet)[RETRY_COUNT_HEADER] === '1'), 30_000);
      await until(() => service.seen.length === 2 && service.server.health().status === 'up', 30_000);
      expect(statuses).toEqual(['connected', 'reconnecting', 'connected']);
    },
    { persistence: true },
  );
});

describe('after SIGKILL', () => {
  onMosquitto('a restart handles all 900 waiting retries, none early', async (scene) => {
    const first = await scene.child('retry 10000');
    await scene.publishAll('meters/readings', range(900));
    await until(() => first.waiting === 900, 30_000);
    await sleep(100);
    await first.kill();

    const second = await scene.child('ack');
    const retries = () => second.runs.filter(({ attempt }) => attempt === 2);
    await until(() => new Set(retries().map(({ id }) => id)).size === 900, 60_000);
    const firstRuns = new Map(first.runs.map(({ id, at }) => [id, at]));
    expect(retries().filter(({ id, at }) => at < (firstRuns.get(id) as number) + 10_000)).toEqual([]);
  });

  onMosquitto('messages that were in their handler come back, parked meanwhile or not', async (scene) => {
    const records = await scene.listen('nestjs-outcomes/#');
    const first = await scene.child('hang');
    // Enough to look like a full window, so that they are parked and acknowledged.
    await scene.publishAll('meters/readings', range(20));
    await until(() => records.filter(({ payload }) => payload.includes('meters/readings')).length >= 20);
    await sleep(100);
    await scene.publish('meters/readings', 20);
    await until(() => first.runs.length === 21);
    await first.kill();

    const second = await scene.child('ack');
    await until(() => new Set(second.runs.map(({ id }) => id)).size === 21, 30_000);
    expect(second.runs.every(({ attempt }) => attempt === 1)).toBe(true);
  });
});

describe('a dead letter', () => {
  onMosquitto('has a reason that the broker accepts, whatever the text', async (scene) => {
    const dead = await scene.listen('dead');
    const reason = `line\nbreak \u0000 \uffff ${'é'.repeat(70_000)}`;
    const service = await scene.service({ t: [() => HandlerOutcome.deadLetter(reason), { deadLetterTopic: 'dead' }] });
    await scene.publish('t', 1);
    await until(() => dead.length === 1);
    await scene.publish('t', '{"broken\n');
    await until(() => dead.length === 2);

    const [given, undecodable] = dead.map((packet) => headersOf(packet)[DEAD_LETTER_HEADERS.reason] as string);
    expect(given).toMatch(/^line\\u\{a\}break \\u\{0\} \\u\{ffff\} é+\.\.\.$/);
    expect(Buffer.byteLength(given)).toBeLessThanOrEqual(1024);
    expect(undecodable).toMatch(/not valid JSON.*codec/);
    expect(service.codes).toEqual(['INVALID_MESSAGE']);
  });

  onMosquitto(
    'goes to the shelf where its topic is missing, has no subscriber or is refused',
    async (scene) => {
      const store = new TestStore();
      const bury: Handle = () => HandlerOutcome.deadLetter('no good');
      const service = await scene.service(
        { 'in/a': bury, 'in/b': [bury, { deadLetterTopic: 'unheard' }], 'in/c': [bury, { deadLetterTopic: 'denied' }] },
        { retryStore: store },
      );
      for (const topic of ['in/a', 'in/b', 'in/c']) await scene.publish(topic, 1);
      await until(() => service.letters.length === 3);

      expect(store.shelf).toMatchObject(
        ['in/a', 'in/b', 'in/c'].map((topic) => ({ topic, reason: 'no good', attempts: 1 })),
      );
      expect(service.letters.map(({ topic }) => topic)).toEqual([undefined, undefined, undefined]);
      expect(service.codes).toEqual(['DEAD_LETTER_DIVERTED', 'DEAD_LETTER_DIVERTED']);
    },
    { acl: ['topic readwrite in/#', 'topic readwrite unheard'] },
  );

  onMosquitto(
    "ends on a shelf where two services bury each other's letters and see each other's stores",
    async (scene) => {
      const bury: Handle = () => HandlerOutcome.deadLetter('no good');
      const a = await scene.service({ 'a/#': [bury, { deadLetterTopic: 'b/dead' }] }, { clientId: 'a' });
      const b = await scene.service({ 'b/#': [bury, { deadLetterTopic: 'a/dead' }] }, { clientId: 'b' });
      const all = await Promise.all(['c', 'd'].map((clientId) => scene.service({ '#': bury }, { clientId })));
      await scene.publish('a/1', 1);
      await until(() => b.letters.length > 0 && all.every(({ letters }) => letters.length >= 2));
      await sleep(500);

      expect([a, b].map(({ letters }) => letters.map(({ topic }) => topic))).toEqual([['b/dead'], [undefined]]);
      for (const { letters } of all) expect(letters).toHaveLength(2);
    },
  );
});
