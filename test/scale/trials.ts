import assert from 'node:assert/strict';
import { Redis } from 'ioredis';
import { payloadOf } from '../bench/bodies.js';
import { feedMqtt } from '../bench/mqtt-feeder.js';
import type { Fleet, Member } from '../store/fleet.js';
import type { Database, DatabaseName } from '../support/databases.js';
import type { Mosquitto } from '../support/mosquitto.js';
import { sleep } from '../support/wait.js';
import { firstRelease } from './first-release.js';

export interface Stage {
  readonly broker: Mosquitto;
  readonly database: Database | undefined;
  readonly fleet: Fleet;
}

interface Trial {
  readonly name: string;
  readonly stores: readonly (DatabaseName | 'retained')[];
  /** Mosquitto's settings, where they are not the stock ones. */
  readonly broker?: string[];
  /** Resolves to its figures. */
  readonly run: (stage: Stage) => Promise<string>;
}

const EVERY_STORE = ['retained', 'redis', 'postgres'] as const;
const LONG_QUEUE = ['max_queued_messages 0'];
const MEGABYTE = 1e6;

const megabytes = (bytes: number) => `${(bytes / MEGABYTE).toFixed(1)} MB`;
const seconds = (since: number) => `${((Date.now() - since) / 1000).toFixed(1)} s`;
const feed = ({ broker }: Stage, count: number, payload: object, perSecond?: number) =>
  feedMqtt(broker.port, ['jobs'], payload, 1, count, perSecond);

/** Asks until `isOver`, and resolves to the last answer with the largest heap. Rejects if the process dies. */
async function watch(member: Member, isOver: (answer: any) => unknown, limit = 600_000) {
  for (let peakHeap = 0, end = Date.now() + limit; ; await sleep(500)) {
    const answer = await member.ask();
    peakHeap = Math.max(peakHeap, answer.heapUsed);
    if (isOver(answer)) return { ...answer, peakHeap };
    assert(Date.now() < end, `It did not end in time: ${JSON.stringify(answer)}`);
  }
}

const allHandled = (fleet: Fleet, count: number) => () => fleet.runs('ack').length >= count && fleet.handled === count;

/** `script` is the service that fills the shelf. */
async function startOnLargeShelf(stage: Stage, script?: string): Promise<string> {
  const { fleet } = stage;
  const first = await fleet.start({ buries: true, script });
  for (let sent = 20; sent <= 300; sent += 20) {
    await feed(stage, 20, { ...payloadOf(100), pad: 'x'.repeat(2 * 1024 * 1024) });
    await watch(first, () => fleet.runs('dead').length >= sent);
  }
  await first.end('SIGTERM');
  const idle = await fleet.start();
  await sleep(script ? 45_000 : 10_000);
  const { peakRss, status } = await idle.ask();
  assert(status === 'up' && peakRss < 220 * MEGABYTE, `${status}, RSS ${megabytes(peakRss)}`);
  return `RSS up to ${megabytes(peakRss)}`;
}

export const TRIALS: Trial[] = [
  {
    name: 'a backlog of 20,000 bodies of 5.4 KB',
    stores: EVERY_STORE,
    broker: LONG_QUEUE,
    async run(stage) {
      const { fleet } = stage;
      const samples = Array.from({ length: 170 }, (_, index) => ({ t: 1000 + index, v: 20.5, ok: true }));
      const payload = { ...payloadOf(100), samples, pad: '' };
      payload.pad = 'x'.repeat(5400 - JSON.stringify(payload).length);
      await (await fleet.start()).end('SIGTERM');
      await feed(stage, 20_000, payload);
      const { peakHeap, peakRss } = await watch(await fleet.start({ work: 200 }), allHandled(fleet, 20_000));
      return `heap up to ${megabytes(peakHeap)}, RSS ${megabytes(peakRss)}, ${fleet.runs('ack').length} runs`;
    },
  },
  {
    name: '150,000 messages at 3,000 a second that all fail',
    stores: EVERY_STORE,
    async run(stage) {
      const member = await stage.fleet.start({ fails: true });
      let isFed = false;
      void feed(stage, 150_000, payloadOf(120), 3000).then(() => (isFed = true));
      const outage = await watch(member, () => isFed);
      const { heapUsed } = await member.ask({ collects: true, fails: false });
      const recoveredAt = Date.now();
      const { peakRss } = await watch(member, allHandled(stage.fleet, 150_000));
      return (
        `${outage.status} with ${outage.waiting} waiting and ${outage.storing} storing, in ${megabytes(heapUsed)} of live ` +
        `heap and ${megabytes(peakRss)} of RSS; all handled ${seconds(recoveredAt)} after the recovery`
      );
    },
  },
  {
    name: 'an idle start on 300 letters of 2 MiB',
    stores: EVERY_STORE,
    run: (stage) => startOnLargeShelf(stage),
  },
  {
    name: 'the first start on 300 such letters of release 0.1',
    stores: ['retained', 'redis'],
    run: (stage) => startOnLargeShelf(stage, firstRelease()),
  },
  {
    name: '1,000,000 waiting retries',
    stores: ['redis', 'postgres'],
    broker: LONG_QUEUE,
    async run(stage) {
      const { fleet } = stage;
      const job = { dueAt: Date.now() + 150_000, options: { group: 'workers' } };
      /** The heap of a replica that has parked up to `count`, and the start-up time of its successor. */
      const fill = async (member: Member, count: number, sent: number) => {
        await feedMqtt(stage.broker.port, ['jobs'], payloadOf(100), 1, count - sent, Infinity, sent);
        await watch(member, ({ storing }) => fleet.runs('retry').length >= count && storing === 0);
        await sleep(2000);
        const { heapUsed } = await member.ask({ collects: true });
        await member.end('SIGKILL');
        const startedAt = Date.now();
        const next = await fleet.start(job);
        const startUp = Date.now() - startedAt;
        await watch(next, ({ waiting }) => waiting === count);
        const { heapUsed: idleHeap } = await next.ask({ collects: true });
        const text = `heap ${megabytes(heapUsed)}, ${megabytes(idleHeap)} after a start of ${startUp} ms`;
        return { next, heapUsed, idleHeap, startUp, text };
      };
      const few = await fill(await fleet.start(job), 10_000, 0);
      const all = await fill(few.next, 1_000_000, 10_000);
      await all.next.end('SIGKILL');
      assert(
        all.heapUsed < few.heapUsed + 3 * MEGABYTE &&
          all.idleHeap < few.idleHeap + MEGABYTE &&
          all.startUp < few.startUp + 500,
        `${few.text}; ${all.text}`,
      );
      const others = await Promise.all(
        ['a', 'b'].map((clientId) => fleet.start({ options: { ...job.options, clientId } })),
      );
      assert(Date.now() < job.dueAt, 'They fell due before all were waiting.');
      await watch(
        others[0],
        ({ waiting, running }) => fleet.runs('ack').length >= 1_000_000 && waiting + running === 0,
      );
      const acks = fleet.runs('ack');
      assert.deepEqual([acks.length, fleet.handled, acks.filter(([, , at]) => at < job.dueAt).length], [1e6, 1e6, 0]);
      const took = (acks.at(-1)![2] - job.dueAt) / 1000;
      return `at 10,000: ${few.text}; at 1,000,000: ${all.text}; two replicas ran each once, none early, in ${took} s`;
    },
  },
  {
    name: 'a full server',
    stores: ['redis'],
    async run(stage) {
      const admin = new Redis(stage.database!.url);
      await admin.config('SET', 'maxmemory', '3mb').finally(() => admin.disconnect());
      const member = await stage.fleet.start({ fails: true });
      await feed(stage, 6000, payloadOf(500), 3000);
      const full = await watch(member, ({ problems }) => /OOM/.test(problems));
      await sleep(5000);
      await member.ask({ fails: false });
      const recoveredAt = Date.now();
      await watch(member, ({ status }) => allHandled(stage.fleet, 6000)() && status === 'up', 120_000);
      return `${full.status} with ${full.waiting} waiting; all 6,000 handled ${seconds(recoveredAt)} after the recovery`;
    },
  },
  {
    name: 'a server that restarts',
    stores: ['postgres'],
    async run(stage) {
      const member = await stage.fleet.start({ delay: 3000 });
      const fed = feed(stage, 20_000, payloadOf(100), 1000);
      await sleep(5000);
      const restarted = stage.database!.restart!(5000);
      const away = await watch(member, ({ status }) => status === 'degraded');
      await Promise.all([restarted, fed]);
      await watch(member, ({ status }) => allHandled(stage.fleet, 20_000)() && status === 'up', 120_000);
      return `"${away.problems[0]}"; then all 20,000 handled, in ${stage.fleet.runs('ack').length} runs`;
    },
  },
  {
    name: 'a rolling upgrade from release 0.1',
    stores: ['retained', 'redis'],
    broker: LONG_QUEUE,
    async run(stage) {
      const { fleet } = stage;
      const start = (index: number, script?: string) =>
        fleet.start({ delay: 20_000, script, options: { group: 'workers', clientId: `svc-${index}` } });
      const old = firstRelease();
      const members = await Promise.all([0, 1, 2].map((index) => start(index, old)));
      const fed = feed(stage, 30_000, payloadOf(100), 500);
      // One stops, one dies, and one is rolled back after it was upgraded.
      for (const [index, signal, script] of [
        [0, 'SIGTERM'],
        [1, 'SIGKILL'],
        [0, 'SIGTERM', old],
        [2, 'SIGTERM'],
        [0, 'SIGTERM'],
      ] as const) {
        await sleep(7000);
        await members[index].end(signal);
        await sleep(3000);
        members[index] = await start(index, script);
      }
      await fed;
      await watch(members[0], allHandled(fleet, 30_000), 180_000);
      const askedAt = new Map(
        fleet
          .runs('retry')
          .toReversed()
          .map(([, seq, at]) => [seq, at]),
      );
      const early = fleet.runs('ack').filter(([, seq, at]) => at < askedAt.get(seq)! + 20_000);
      assert.deepEqual(early, []);
      return `30,000 retries: none lost, none early, ${fleet.runs('ack').length - 30_000} duplicates`;
    },
  },
];
