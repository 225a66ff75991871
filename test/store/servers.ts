import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { Aedes } from 'aedes';
import { Cluster, Redis } from 'ioredis';
import { PostgresRetryStore, RedisRetryStore } from 'nestjs-outcomes/mqtt';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import pg from 'pg';
import { systemClock } from '../../lib/core/clock.js';
import { checkMqttOptions } from '../../lib/mqtt/options.js';
import { RetainedStore } from '../../lib/mqtt/retained-store/retained-store.js';
import { MemoryServer, MemoryStore } from '../../lib/store/memory/memory-store.js';
import type { StoreFactory } from '../../lib/store/store.js';
import { NEW_STORE } from '../../lib/store/token.js';
import { findMosquitto, startMosquitto } from '../support/mosquitto.js';
import { endPool, findPostgres, startPostgres } from '../support/postgres.js';
import { findRedis, startRedis, startRedisCluster } from '../support/redis.js';

export interface StoreServer {
  readonly newStore: StoreFactory;
  /** For `StoreOperations`. */
  readonly access: object;
  stop(): Promise<unknown>;
}

export type Leg = [name: string, isAvailable: unknown, start: () => Promise<StoreServer>];

/** Short, so that leases can be seen to run out. */
export const QUICK = { lease: 1500, poll: 100, silence: 900 };

export function retained(url: string, protocolVersion: 4 | 5, stop: () => Promise<unknown>): StoreServer {
  // On the fast clock the usual time limit would be over in a blink.
  const access = { url, protocolVersion, connectTimeout: '5m' };
  return { access, stop, newStore: () => new RetainedStore(checkMqttOptions(access).endpoint) };
}

export function shared(retryStore: RedisRetryStore | PostgresRetryStore, stop: () => Promise<unknown>): StoreServer {
  return { access: { retryStore }, stop, newStore: () => retryStore[NEW_STORE](QUICK) };
}

async function onMosquitto(protocolVersion: 4 | 5, config: string[] = []) {
  const mosquitto = await startMosquitto({ config });
  return retained(mosquitto.url, protocolVersion, () => mosquitto.stop());
}

export const RETAINED: Leg[] = [
  [
    'retained, on the local broker',
    true,
    async () => {
      const local = await startLocalBrokers({ pubsub: false });
      return retained(local.mqttUrl, 5, () => local.close());
    },
  ],
  [
    'retained, on aedes',
    true,
    async () => {
      const aedes = await Aedes.createBroker();
      const server = createServer({ noDelay: true }, aedes.handle).listen(0, '127.0.0.1');
      await once(server, 'listening');
      const stop = () => new Promise((resolve) => aedes.close(() => server.close(resolve)));
      return retained(`mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`, 4, stop);
    },
  ],
  [
    'retained, on stock Mosquitto with a packet limit',
    findMosquitto(),
    () => onMosquitto(5, ['max_packet_size 20000']),
  ],
  ['retained, on Mosquitto with a payload limit', findMosquitto(), () => onMosquitto(5, ['message_size_limit 19900'])],
  [
    'retained, on MQTT 3.1.1 with a queue of 100',
    findMosquitto(),
    () => onMosquitto(4, ['max_queued_messages 100', 'max_packet_size 20000']),
  ],
];

export const MEMORY: Leg = [
  'memory',
  true,
  async () => {
    const server = new MemoryServer(systemClock);
    return shared({ [NEW_STORE]: () => new MemoryStore(server) } as never, async () => undefined);
  },
];

export const DATABASES: Leg[] = [
  [
    'Redis',
    findRedis(),
    async () => {
      const redis = await startRedis();
      const client = new Redis(redis.url, { keyPrefix: 'app:' });
      return shared(new RedisRetryStore(client), () => (client.disconnect(), redis.stop()));
    },
  ],
  [
    'a Redis cluster',
    findRedis(),
    async () => {
      const cluster = await startRedisCluster();
      const client = new Cluster(cluster.seeds, { keyPrefix: 'app:', enableAutoPipelining: true });
      return shared(new RedisRetryStore(client), () => (client.disconnect(), cluster.stop()));
    },
  ],
  [
    'PostgreSQL',
    findPostgres(),
    async () => {
      const postgres = await startPostgres();
      const pool = new pg.Pool({ connectionString: postgres.url });
      return shared(new PostgresRetryStore(pool), () => endPool(pool).then(postgres.remove));
    },
  ],
];
