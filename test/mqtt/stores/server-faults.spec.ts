import { Redis } from 'ioredis';
import { RedisRetryStore } from 'nestjs-outcomes/mqtt';
import { systemRuntime } from '../../../lib/core/runtime.js';
import { checkMqttOptions } from '../../../lib/mqtt/options.js';
import { createStore } from '../../../lib/mqtt/stores/create-store.js';
import { RedisBackend } from '../../../lib/mqtt/stores/redis/redis-backend.js';
import { findMosquitto, startMosquitto } from '../../support/mosquitto.js';
import { findRedis, startRedis } from '../../support/redis.js';
import { until } from '../../support/wait.js';
import { closeReplicas, record, replica } from './support.js';

(findMosquitto() ? describe : describe.skip)('the retained store at start-up', () => {
  it.each([
    ['may not write', 5, { acl: ['topic read #'] }],
    ['may not write, and is not told', 4, { acl: ['topic read #'] }],
    ['may not read', 5, { acl: ['topic write #'] }],
    ['has small records dropped, and is not told', 4, { config: ['message_size_limit 600'] }],
    ['may not retain', 5, { config: ['retain_available false'] }],
  ] as const)('fails where it %s, with the ACL line and the other choices', async (_, protocolVersion, options) => {
    const mosquitto = await startMosquitto(options as never);
    const { endpoint } = checkMqttOptions({ url: mosquitto.url, protocolVersion, connectTimeout: '2s' });
    await expect(replica(createStore('retained', endpoint, systemRuntime), { prefix: 'svc' })).rejects.toThrow(
      /topic readwrite svc\/#.*RedisRetryStore.*'memory'/s,
    );
    await closeReplicas();
    await mosquitto.stop();
  });
});

(findRedis() ? describe : describe.skip)('the Redis store', () => {
  let redis: Awaited<ReturnType<typeof startRedis>>;
  let client: Redis;
  beforeEach(async () => {
    redis = await startRedis();
    client = new Redis(redis.url).on('error', () => undefined);
  });
  afterEach(async () => {
    await closeReplicas();
    client.disconnect();
    await redis.stop();
  });

  it('gives a record to exactly one of those that reach for it, also when it asks twice, and tells its owner', async () => {
    const owner = await replica(new RedisRetryStore(client), { prefix: 'svc' });
    const [taken, left] = [record(), record()];
    await owner.parkAll([taken, left]);
    const { backend } = owner.store as unknown as { backend: RedisBackend };
    const entry = { id: taken.id, bytes: Buffer.alloc(0) };
    const moves = await Promise.all(
      ['a', 'b', 'c', 'a'].map((to) => backend.move('waiting/svc-0', `waiting/${to}`, entry)),
    );
    expect(moves).toEqual([true, false, false, true]);
    expect([await owner.store.claim(taken), await owner.store.claim(left)]).toEqual([false, true]);
  });

  it('names an outage, and parks again in a Redis that comes back empty', async () => {
    const { store, park } = await replica(new RedisRetryStore(client), { prefix: 'svc' });
    const waiting = record();
    await park(waiting);
    await redis.stop();
    expect(await until(() => store.problem(), 20_000)).toMatch(/Redis did not answer/);
    redis = await startRedis(redis.port);
    expect(await store.claim(waiting)).toBe(true);
    await until(async () => (await client.hexists('{svc}:waiting/svc-0', waiting.id)) && !store.problem());
  });
});
