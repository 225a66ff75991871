import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { Aedes } from 'aedes';
import { Redis } from 'ioredis';
import { RedisRetryStore, type RetryStore, StoreOperations } from 'nestjs-outcomes/mqtt';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { systemRuntime } from '../../../lib/core/runtime.js';
import { checkMqttOptions } from '../../../lib/mqtt/options.js';
import { createStore } from '../../../lib/mqtt/stores/create-store.js';
import { findMosquitto, startMosquitto } from '../../support/mosquitto.js';
import { findRedis, startRedis } from '../../support/redis.js';
import { sleep, until } from '../../support/wait.js';
import { closeReplicas, fastClock, idsOf, letter, record, replica } from './support.js';

interface Server {
  newStore(): RetryStore;
  /** For `StoreOperations`. Undefined where nothing is kept. */
  access?: object;
  stop(): Promise<unknown>;
}

function retained(url: string, protocolVersion: 4 | 5, stop: () => Promise<unknown>): Server {
  // On the fast clock the usual time limit would be over in a blink.
  const access = { url, protocolVersion, connectTimeout: '5m' };
  return { access, stop, newStore: () => createStore('retained', checkMqttOptions(access).endpoint, systemRuntime) };
}

async function onMosquitto(protocolVersion: 4 | 5, config: string[] = []) {
  const mosquitto = await startMosquitto({ config });
  return retained(mosquitto.url, protocolVersion, () => mosquitto.stop());
}

const LEGS: [string, unknown, () => Promise<Server>][] = [
  [
    'memory',
    true,
    async () => ({
      newStore: () => createStore('memory', undefined as never, systemRuntime),
      stop: async () => undefined,
    }),
  ],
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
  [
    'Redis',
    findRedis(),
    async () => {
      const redis = await startRedis();
      const client = new Redis(redis.url, { keyPrefix: 'app:' });
      const newStore = () => new RedisRetryStore(client);
      return { newStore, access: { retryStore: newStore() }, stop: () => (client.disconnect(), redis.stop()) };
    },
  ],
];

for (const [name, isAvailable, start] of LEGS) {
  (isAvailable ? describe : describe.skip)(`the retry store: ${name}`, () => {
    const itKeeps = name === 'memory' ? () => undefined : it;
    let server: Server;
    let prefix: string;
    const open = (options: object = {}) => replica(server.newStore(), { prefix, ...options });
    const operate = async <T>(work: (operations: StoreOperations) => Promise<T>) => {
      const operations = await StoreOperations.open({ storePrefix: prefix, ...server.access });
      return work(operations).finally(() => operations.close());
    };
    beforeAll(async () => void (server = await start()));
    beforeEach(() => void (prefix = `test/${randomUUID()}`));
    afterEach(closeReplicas);
    afterAll(() => server.stop());

    it('parks, claims and clears, and says at the close what is lost', async () => {
      const { store, park, clear, errors } = await open();
      const [done, waiting] = [record(), record()];
      await Promise.all([park(done), park(waiting)]);
      expect(await store.claim(done)).toBe(true);
      await clear(done);
      expect(store.problem()).toBeUndefined();
      await store.close();
      expect(errors.map(({ message }) => message)).toEqual(
        name === 'memory' ? [expect.stringMatching(/^1 waiting/)] : [],
      );
    });

    itKeeps('gives the next process what was not cleared, whole', async () => {
      const first = await open();
      const large = () => record({ body: Buffer.alloc(19_800, 'é') });
      const [kept, cleared] = [
        [record(), large(), record({ body: Buffer.alloc(0), properties: {} })],
        [record(), large()],
      ];
      await first.parkAll([...kept, ...cleared]);
      await first.parkAll(cleared);
      await Promise.all(cleared.map(first.clear));
      await first.store.close();

      const second = await open();
      await until(() => second.taken.length >= kept.length);
      expect(second.taken).toEqual(expect.arrayContaining(kept));
      await Promise.all(second.taken.map(second.clear));
      expect(await operate((operations) => operations.waiting())).toEqual([]);
    });

    itKeeps(
      "recovers more than the broker's queue holds, each once",
      async () => {
        const records = Array.from({ length: 2500 }, () => record());
        const first = await open();
        await first.parkAll(records);
        await first.store.close();
        const second = await open();
        await until(() => second.taken.length >= records.length, 50_000);
        expect(idsOf(second.taken)).toEqual(idsOf(records));
      },
      60_000,
    );

    itKeeps('lets one replica adopt what falls due for one that has gone', async () => {
      const gone = await open({ owner: 'gone/1' });
      const [due, later] = [Array.from({ length: 20 }, () => record({ dueAt: Date.now() })), record({ dueAt: 9e12 })];
      await gone.parkAll([...due, later]);
      await gone.store.close();

      const [a, b] = await Promise.all(['a', 'b'].map((owner) => open({ owner, clock: fastClock(8) })));
      await until(() => a.taken.length + b.taken.length >= due.length, 25_000);
      await sleep(300);
      expect(idsOf([...a.taken, ...b.taken])).toEqual(idsOf(due));
      const waiting = await operate((operations) => operations.waiting());
      expect(waiting.filter(({ owner }) => owner === 'gone/1')).toMatchObject([{ id: later.id }]);
    });

    itKeeps('shelves a letter, and replays it to a running replica as a first attempt', async () => {
      const running = await open();
      const [dead, other] = [letter({ attempts: 5, body: Buffer.alloc(19_800, 'x') }), letter({ handler: 'other' })];
      for (const each of [dead, other])
        await until(() =>
          running.store.shelve(each).then(
            () => true,
            () => false,
          ),
        );
      await operate(async (operations) => {
        expect(await operations.deadLetter(dead.id)).toMatchObject({
          body: dead.body,
          reason: 'no stock',
          attempts: 5,
        });
        expect(await operations.replay('all', { handler: 'readings' })).toBe(1);
        expect(idsOf(await operations.deadLetters())).toEqual([other.id]);
        expect(await operations.purge(other.id)).toBe(1);
        await expect(operations.deadLetter(other.id)).rejects.toMatchObject({ code: 'NOT_FOUND' });
      });
      expect(await until(() => running.taken[0])).toMatchObject({ body: dead.body, attempts: 0, publishCopy: false });
    });
  });
}
