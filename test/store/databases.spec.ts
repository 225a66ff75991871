import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { Cluster, Redis } from 'ioredis';
import { PostgresRetryStore, RedisRetryStore } from 'nestjs-outcomes/mqtt';
import pg from 'pg';
import { ClockScope, systemClock } from '../../lib/core/clock.js';
import { NEW_STORE } from '../../lib/store/token.js';
import { PausedClock } from '../../lib/testing/paused-clock.js';
import { endPool, findPostgres, startPostgres } from '../support/postgres.js';
import { findRedis, startRedis, startRedisCluster } from '../support/redis.js';
import { sleep, until } from '../support/wait.js';
import { DATABASES, QUICK, type StoreServer } from './servers.js';
import { closeReplicas, fastClock, idsOf, letter, many, record, replica } from './support.js';

const due = (overrides = {}) => record({ dueAt: Date.now(), ...overrides });
const open = (store: RedisRetryStore | PostgresRetryStore, options = {}) =>
  replica(() => store[NEW_STORE](QUICK), { prefix: 'svc', ...options });

const cleanUps: (() => unknown)[] = [];
afterEach(async () => {
  await closeReplicas();
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

for (const [name, isAvailable, start] of DATABASES) {
  (isAvailable ? describe : describe.skip)(name, () => {
    let server: StoreServer;
    let prefix: string;
    const join = (options: object = {}) => replica(server.newStore, { prefix, replica: randomUUID(), ...options });
    beforeAll(async () => void (server = await start()), 60_000);
    beforeEach(() => void (prefix = `test ${randomUUID()}`));
    afterAll(() => server.stop());

    it('gives each record to exactly one of the replicas that reach for it', async () => {
      const replicas = await Promise.all(many(4, () => join({ clears: true })));
      const dueAt = Date.now() + 2000;
      const records = many(6000, () => record({ dueAt }));
      await replicas[0].park(...records);
      const taken = () => replicas.flatMap((each) => each.taken);
      await until(() => taken().length >= records.length, 20_000);
      expect(idsOf(taken())).toEqual(idsOf(records));
      expect(replicas.filter((each) => each.taken.length > 0).length).toBeGreaterThan(1);
    });

    it('keeps a claim for as long as its process lives, and no longer than a lease beyond', async () => {
      const clock = new ClockScope(systemClock);
      const holder = await join({ clock });
      const running = due();
      await holder.park(running);
      await until(() => holder.taken.length === 1);
      const other = await join();
      await sleep(2 * QUICK.lease);
      expect(other.taken).toEqual([]);
      clock.end();
      expect(await until(() => other.taken[0])).toEqual(running);
    });

    it('takes along what a process had claimed when it died, once its lease is over', async () => {
      const clock = new ClockScope(systemClock);
      const dead = await join({ clock });
      const running = due();
      await dead.park(running);
      await until(() => dead.taken.length === 1);
      clock.end();
      const next = await join({ prefix: `${prefix}-group`, formerPrefix: prefix });
      expect(await until(() => next.taken[0])).toEqual(running);
    });

    it("runs nothing early on a replica whose clock is an hour ahead of the others'", async () => {
      const [writer, ahead] = [
        await join(),
        await join({ clock: { ...systemClock, now: () => Date.now() + 3_600_000 } }),
      ];
      writer.scheduler.stop();
      const waiting = record({ dueAt: Date.now() + 1000 });
      await writer.park(waiting);
      await until(() => ahead.taken.length === 1);
      expect(Date.now()).toBeGreaterThanOrEqual(waiting.dueAt);
    });

    it('takes no more bodies than its handler has room for, and leaves a replica its own records', async () => {
      const [one, other] = [await join({ replica: 'one' }), await join({ replica: 'other' })];
      await other.park(...many(1000, () => due({ replica: 'one' })));
      await until(() => one.taken.length === 400 && one.waiting() === 600);
      await sleep(300);
      expect([one.taken.length, other.taken.length]).toEqual([400, 0]);
    });

    it('refuses a second service under one name', async () => {
      await join({ identity: 'the subscription projects/a/subscriptions/s' });
      await expect(join({ identity: 'the subscription projects/b/subscriptions/s' })).rejects.toThrow(
        /projects\/a.*projects\/b.*of its own/,
      );
    });
  });
}

(findRedis() ? describe : describe.skip)('Redis', () => {
  async function connect(...settings: string[]) {
    const server = { redis: await startRedis(undefined, settings) };
    const client = new Redis(server.redis.url).on('error', () => undefined);
    cleanUps.push(() => (client.disconnect(), server.redis.stop()));
    return { server, client, store: new RedisRetryStore(client) };
  }

  it('at maxmemory refuses only what adds, since a script that has taken something away may go on', async () => {
    const { client, store } = await connect();
    const first = await open(store);
    first.scheduler.stop();
    await first.park(...many(3, () => due()));
    await first.close();
    await client.config('SET', 'maxmemory', '1');

    const { scheduler, park, claims, problems, errors } = await open(store);
    const added = park(record({ body: Buffer.from('secret') }));
    await until(() => claims.length === 3 && problems().length > 0);
    await Promise.all([
      new Promise<void>((done) => scheduler.park(claims[0], [record()], done)),
      new Promise<void>((done) => scheduler.shelve(claims[1], letter(), done)),
    ]);
    await sleep(QUICK.lease);
    expect([claims.length, problems()]).toEqual([3, [expect.stringMatching(/could not park.*OOM/)]]);
    expect(JSON.stringify(errors.map(({ message, cause }) => [message, cause]))).not.toMatch(/secret|115,101,99/);

    await client.config('SET', 'maxmemory', '0');
    await added;
    expect(problems()).toEqual([]);
  });

  it('gives back what a claim brings after it has timed out', async () => {
    const { client, store } = await connect();
    const [clock, timing] = [fastClock(10), { lease: 600_000, poll: 1000, silence: 6000 }];
    const { park, taken, errors } = await replica(() => store[NEW_STORE](timing), { prefix: 'svc', clock });
    await park(record({ dueAt: clock.now() + 3000 }));
    await client.call('client', 'pause', 2000);
    await until(() => taken.length === 1);
    expect(errors.map(({ message }) => message)).toContainEqual(expect.stringContaining('retries that are due'));
  });

  it('fails start-up where it would evict records', async () => {
    const { store } = await connect('--maxmemory', '100mb', '--maxmemory-policy', 'allkeys-lru');
    await expect(open(store)).rejects.toThrow(/maxmemory-policy is allkeys-lru.*noeviction/);
  });

  it('names an outage, and says so when it comes back empty', async () => {
    const { server, store } = await connect();
    const { park, problems, errors, taken } = await open(store);
    await server.redis.stop();
    expect(await until(() => problems()[0], 8000)).toMatch(/no answer from Redis|cannot connect to Redis/);
    server.redis = await startRedis(server.redis.port);
    await park(due());
    await until(
      () => taken.length === 1 && problems().length === 0 && errors.some(({ code }) => code === 'STORE_LOST'),
    );
  });

  it("goes on after its shard's failover", async () => {
    const cluster = await startRedisCluster({ replicas: true });
    const client = new Cluster(cluster.seeds).on('error', () => undefined);
    cleanUps.push(() => (client.disconnect(), cluster.stop()));
    const { park, taken, problems } = await open(new RedisRetryStore(client), { clears: true });
    const before = many(100, () => record({ dueAt: Date.now() + 5000 }));
    await park(...before);
    const master = cluster.nodes[Math.floor(Number(await client.call('cluster', 'keyslot', 'svc')) / 5462)];
    // Replication is asynchronous, and what has not arrived is lost.
    const { admin: standby } = cluster.nodes[cluster.nodes.indexOf(master) + 3];
    await standby.readonly();
    await until(async () => (await standby.hlen('{svc}:records')) === 100);
    await master.stop();
    const after = due();
    await park(after);
    await until(() => taken.length >= 101 && problems().length === 0, 45_000);
    expect(idsOf(taken)).toEqual(idsOf([...before, after]));
  }, 90_000);
});

(findPostgres() ? describe : describe.skip)('PostgreSQL', () => {
  async function connect() {
    const postgres = await startPostgres();
    const pool = new pg.Pool({ connectionString: postgres.url });
    cleanUps.push(() => endPool(pool).then(postgres.remove));
    return { postgres, pool };
  }

  it('heals after a restart, on a pool that nobody else listens to', async () => {
    const { postgres, pool } = await connect();
    const { park, taken, problems, close } = await open(new PostgresRetryStore(pool), { clears: true });
    const [before, meanwhile] = [record({ dueAt: Date.now() + 1000 }), due()];
    await park(before);
    await postgres.stop();
    const parked = park(meanwhile);
    await until(() => problems().length > 0);
    await postgres.start();
    await parked;
    await until(() => taken.length === 2 && problems().length === 0);
    expect(idsOf(taken)).toEqual(idsOf([before, meanwhile]));
    await close();
    expect(pool.listenerCount('error')).toBe(0);
  });

  it('skips a record whose row is locked, and takes those behind it', async () => {
    const { pool } = await connect();
    const { park, taken } = await open(new PostgresRetryStore(pool));
    const [locked, free] = [500, 600].map((delay) => record({ dueAt: Date.now() + delay }));
    await park(locked, free);
    const rival = await pool.connect();
    await rival.query(`BEGIN; SELECT 1 FROM nestjs_outcomes WHERE key LIKE '%${locked.id}' FOR UPDATE`);
    await until(() => taken.length > 0);
    await rival.query('ROLLBACK').finally(() => rival.release());
    await until(() => taken.length === 2);
    expect(taken).toEqual([free, locked]);
  });

  it('creates its table once, however many start together', async () => {
    const { pool } = await connect();
    await pool.query('CREATE SCHEMA "user"');
    const store = new PostgresRetryStore(pool, { table: 'user.order' });
    await Promise.all(many(8, (n) => open(store, { prefix: `svc-${n}` })));
    expect((await pool.query('SELECT DISTINCT service FROM "user"."order"')).rowCount).toBe(8);
  });

  it("without createTable needs the docs' table, and only the rights that they name", async () => {
    const { postgres, pool } = await connect();
    await pool.query('CREATE ROLE my_service LOGIN');
    const limited = new pg.Pool({ connectionString: postgres.url.replace('test@', 'my_service@') });
    cleanUps.push(() => endPool(limited));
    const store = new PostgresRetryStore(limited, { createTable: false });
    await expect(open(store)).rejects.toThrow(/no table 'nestjs_outcomes'/);

    await pool.query(/```sql\n([^]*?)```/.exec(readFileSync('docs/retry-stores.md', 'utf8'))![1]);
    const { park, taken } = await open(store);
    await park(due());
    await until(() => taken.length === 1);
    await open(new PostgresRetryStore(pool, { table: 'own' }));
    const shapeOf = async (table: string) => {
      const columns =
        'SELECT attname, atttypid, attnotnull, attcollation FROM pg_attribute WHERE attrelid = $1::regclass';
      const indexes = "SELECT replace(indexdef, $1, '') FROM pg_indexes WHERE tablename = $1 ORDER BY 1";
      return [(await pool.query(columns, [table])).rows, (await pool.query(indexes, [table])).rows];
    };
    expect(await shapeOf('nestjs_outcomes')).toEqual(await shapeOf('own'));
  });
});

it('hands a client whose server is silent no further write, which would only pile up in it', async () => {
  const clock = new PausedClock();
  const writes: unknown[] = [];
  let isSilent = false;
  const query = ({ text }: { text: string }) => {
    if (text.includes('WITH removed')) writes.push(text);
    return isSilent ? new Promise<never>(() => undefined) : Promise.resolve({ rows: [] });
  };
  const store = new PostgresRetryStore({ totalCount: 0, query, on() {}, off() {} });
  const { park, problems, scheduler } = await open(store, { clock });
  isSilent = true;
  const parked = park(record());
  await clock.advance(300_000);
  expect([writes.length, scheduler.state('readings').storing, problems()[0]]).toEqual([
    1,
    1,
    expect.stringMatching(/did not answer/),
  ]);
  isSilent = false;
  await clock.advance(20_000);
  await parked;
  expect(problems()).toEqual([]);
});

it.each([
  [() => new PostgresRetryStore(new pg.Client() as never), /needs a Pool/],
  [() => new PostgresRetryStore(new pg.Pool(), { table: 'a; DROP' }), /'table' is 'a; DROP'/],
  [() => new RedisRetryStore('redis://127.0.0.1' as never), /needs a client of 'ioredis'/],
])('refuses what is no client or no table: %#', (make, message) => expect(make).toThrow(message));
