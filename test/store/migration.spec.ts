import { readFileSync } from 'node:fs';
import { Redis } from 'ioredis';
import { RedisRetryStore, StoreOperations } from 'nestjs-outcomes/mqtt';
import { systemClock } from '../../lib/core/clock.js';
import { findMosquitto, startMosquitto } from '../support/mosquitto.js';
import { findRedis, startRedis } from '../support/redis.js';
import { sleep, until } from '../support/wait.js';
import { Scene } from '../mqtt/consumer/support/scene.js';
import { shared } from './servers.js';
import { closeReplicas, fastClock, replica } from './support.js';

const fixture = JSON.parse(readFileSync('test/store/release-0.1.json', 'utf8'));
const storePrefix = 'nestjs-outcomes/meters';
const bytes = (text: unknown) => Buffer.from(text as string, 'latin1');
const HOUR = 3_600_000;

/** The records were parked for an hour, less than a second before they were written down. */
function clockAt(time: number) {
  const offset = fixture.writtenAt + time - Date.now();
  return { ...systemClock, now: () => Date.now() + offset };
}

async function loadRedis(scene: Scene): Promise<Redis> {
  const redis = await startRedis();
  const client = new Redis(redis.url);
  scene.defer(() => (client.disconnect(), redis.stop()));
  for (const [key, fields] of Object.entries<object>(fixture.redis)) {
    for (const [field, value] of Object.entries(fields)) await client.hset(key, field, bytes(value));
  }
  return client;
}

async function inScene(body: (scene: Scene) => Promise<void>): Promise<void> {
  const broker = await startMosquitto({ config: 'max_packet_size 1300' });
  const scene = new Scene(broker.url);
  scene.defer(() => broker.kill());
  await scene.play(body);
}

const STORES = {
  async retained(scene: Scene) {
    for (const [topic, text] of Object.entries(fixture.retained))
      await scene.publish(topic, bytes(text), { retain: true });
    return { clientId: 'meters-0', access: { url: scene.url } };
  },
  async Redis(scene: Scene) {
    return { clientId: 'meters-1', access: { retryStore: new RedisRetryStore(await loadRedis(scene)) } };
  },
};

(findMosquitto() && findRedis() ? describe : describe.skip)('what release 0.1 has stored', () => {
  it.each(['retained', 'Redis'] as const)('opens whole from the %s store, and runs on time', (store) =>
    inScene(async (scene) => {
      const { clientId, access } = await STORES[store](scene);
      const operate = async <T>(work: (operations: StoreOperations) => Promise<T>) => {
        const operations = await StoreOperations.open({ storePrefix, ...access });
        return work(operations).finally(() => operations.close());
      };
      const contents = () => operate(async (all) => [await all.waiting(), await all.deadLetters()] as const);
      const [waiting, letters] = await contents();
      expect([waiting.length, letters.length]).toEqual([4, 3]);
      const shown = () => operate((all) => Promise.all(letters.map(({ id }) => all.deadLetter(id))));
      const before = await shown();
      expect(before).toMatchObject([
        { reason: 'no stöck', body: Buffer.from([255, 10, 0, 128]), headers: { tag: ['a', 'é'], site: 'Zürich' } },
        { topic: 'meters/dead-large', body: Buffer.alloc(1100, 'x') },
        { handler: 'orders', body: Buffer.from('{broken') },
      ]);

      const service = await scene.service(
        { 'meters/+': [() => undefined, { name: 'readings', codec: 'bytes' }], orders: () => undefined },
        { clientId, storePrefix, ...access },
        { runtime: { clock: clockAt(HOUR - 3000) } },
      );
      await until(() => service.seen.length === 4, 20_000);
      for (const { id, topic, attempts, dueAt } of waiting) {
        const { delivery, at } = service.seen.find((seen) => seen.delivery.topic === topic)!;
        expect([delivery.id, delivery.attempt]).toEqual([id, attempts + 1]);
        expect(at).toBeGreaterThanOrEqual(dueAt.getTime());
      }
      const packets = Object.fromEntries(service.seen.map(({ delivery }) => [delivery.topic, delivery.getPacket()]));
      expect(packets).toMatchObject({
        'meters/empty': { payload: Buffer.alloc(0), qos: 0 },
        'meters/large': { payload: Buffer.alloc(1100, 'x') },
        'meters/failing': { properties: { userProperties: { 'x-retry-count': '2' } } },
        'meters/full': {
          payload: Buffer.from([255, 10, 0, 128]),
          properties: {
            userProperties: { tag: ['a', 'é'], site: 'Zürich' },
            contentType: 'application/cbor',
            responseTopic: 'replies',
            correlationData: Buffer.from([255, 0]),
            messageExpiryInterval: expect.any(Number),
          },
        },
      });
      await until(() => service.server.health().status === 'up');
      await service.close();
      expect(await contents()).toEqual([[], letters]);
      expect(await shown()).toEqual(before);
      expect(await operate((all) => all.purge('all'))).toBe(3);
      const left = await scene.listen(`${storePrefix}/#`);
      await sleep(200);
      expect(left.map(({ topic }) => topic).filter((topic) => !topic.endsWith('/identity'))).toEqual([]);
    }),
  );

  it('stays in Redis with a replica of that release while it lives, which learns what was taken once it was silent', () =>
    inScene(async (scene) => {
      const client = await loadRedis(scene);
      const { newStore } = shared(new RedisRetryStore(client), async () => undefined);
      const [area, records] = [`{${storePrefix}}:waiting/meters-1`, `{${storePrefix}}:records`];
      const [[id, parked]] = Object.entries(fixture.redis[area]);
      const clock = { ...fastClock(20), now: clockAt(0).now };
      scene.defer(closeReplicas);
      await replica(newStore, { prefix: storePrefix, replica: 'meters-2', clock });
      for (let beat = 0; beat < 6; beat++) {
        await client.hset(`{${storePrefix}}:owners`, 'meters-1', `meters-1 ${beat}`);
        await sleep(500);
      }
      expect([await client.hlen(area), await client.hlen(records)]).toEqual([4, 0]);

      await until(async () => (await client.hlen(records)) === 4);
      expect(await client.get(`{${storePrefix}}:moved:${id}`)).toBe('records');
      // It was only cut off, parks a record again that has been run meanwhile, and stops.
      await client.hdel(records, id);
      await client.hset(area, id, bytes(parked));
      await client.hset(`{${storePrefix}}:owners`, 'meters-1', 'free');
      await until(async () => (await client.exists(area, `{${storePrefix}}:owners`)) === 0);
      expect(await client.hlen(records)).toBe(3);
    }));
});
