import fc from 'fast-check';
import { HandlerOutcome } from 'nestjs-outcomes';
import { sleep } from '../../lib/core/clock.js';
import { HOUR, MINUTE, Scene, SECOND, Status } from './support/scene.js';
import type { Handle } from './support/service.js';

const job = fc.record({
  key: fc.constantFrom(undefined, undefined, 'a', 'b'),
  takes: fc.constantFrom(0, 0, 500, 12 * SECOND),
  delays: fc.array(fc.constantFrom(0, 700, 25 * SECOND, 3 * MINUTE), { maxLength: 2 }),
  ending: fc.constantFrom('ack', 'ack', 'dead'),
});
type Job = typeof job extends fc.Arbitrary<infer Value> ? Value : never;

/** None of these loses a lease, so none excuses an early retry or a duplicate. */
const MILD = ['end streams', 'refuse stream', 'fail ack', 'fail extension', 'fail letter', 'deploy'] as const;
const HARSH = [...MILD, 'expire leases', 'lose ack', 'silence', 'crash'] as const;
type Fault = (typeof HARSH)[number];

function history(faults: readonly Fault[]) {
  const step = fc.record({
    jobs: fc.array(job, { maxLength: 5 }),
    wait: fc.constantFrom(0, 600, 2 * SECOND, 20 * SECOND),
    fault: fc.constantFrom(...faults),
  });
  return fc.record({
    steps: fc.array(step, { minLength: 3, maxLength: 8 }),
    isExactlyOnce: fc.boolean(),
    options: fc.record({
      concurrency: fc.constantFrom(1, 100),
      maxOutstanding: fc.constantFrom(2, 7, 1000),
      extraHeld: fc.constantFrom(0, 3, 1000),
      streams: fc.constantFrom(1, 3),
      ackExtension: fc.constantFrom('10s', '60s'),
    }),
  });
}
type History = ReturnType<typeof history> extends fc.Arbitrary<infer Value> ? Value : never;

/** Plays a history to its end, and tells what the handler saw. */
async function play({ steps, isExactlyOnce, options }: History) {
  const scene = new Scene({ enableMessageOrdering: true, enableExactlyOnceDelivery: isExactlyOnce });
  const { broker, clock } = scene;
  broker.createTopic('dead');
  const jobs: (Job & { runs: number; dueAt: number })[] = [];
  const finished: number[] = [];
  const early: number[] = [];
  const handle: Handle = async (id: number) => {
    const current = jobs[id];
    if (clock.now() < current.dueAt) early.push(id);
    const delay = current.delays.at(current.runs++);
    if (current.takes > 0) await sleep(clock, current.takes);
    current.dueAt = clock.now() + (delay ?? 0);
    if (delay !== undefined) return HandlerOutcome.retryAfter(delay);
    finished.push(id);
    return current.ending === 'dead' ? HandlerOutcome.deadLetter('no') : HandlerOutcome.ack();
  };
  const start = async () => {
    const owner = broker.newProcess();
    const service = await scene.start({ work: handle }, { ...options, deadLetterTopic: 'dead' }, owner.connector);
    return { owner, service };
  };
  let replica = await start();
  const restart = async (): Promise<void> => {
    await scene.finish(replica.service.close());
    replica = await start();
  };
  const strike: Record<Fault, () => unknown> = {
    'end streams': () => broker.endStreams(),
    'refuse stream': () => broker.endStreams(Status.UNAUTHENTICATED),
    'fail ack': () => broker.failNext('acknowledge'),
    'fail extension': () =>
      broker.failNext('modifyAckDeadline', Status.DEADLINE_EXCEEDED, { delay: 300, takesEffect: true }),
    'fail letter': () => broker.failNext('publish'),
    deploy: restart,
    'expire leases': () => broker.expireLeases(),
    'lose ack': () => broker.duplicateNext(),
    silence: () => broker.silenceStreams(),
    crash: () => {
      replica.owner.sever();
      return restart();
    },
  };

  for (const step of steps) {
    for (const each of step.jobs) {
      const id = jobs.push({ ...each, runs: 0, dueAt: 0 }) - 1;
      broker.publish('jobs', { data: Buffer.from(String(id)), orderingKey: each.key });
    }
    await scene.advance(step.wait);
    await strike[step.fault]();
  }
  while (scene.unacked > 0 && clock.now() < 5 * HOUR) await scene.advance(MINUTE);
  const ids = jobs.map((_, id) => id);
  const byKey = (list: number[]): number[][] => ['a', 'b'].map((key) => list.filter((id) => jobs[id].key === key));

  expect(scene.unacked).toBe(0);
  expect(new Set(finished)).toEqual(new Set(ids));
  expect(new Set(scene.on('dead').map(({ data }) => Number(data)))).toEqual(
    new Set(ids.filter((id) => jobs[id].ending === 'dead')),
  );
  expect(byKey([...new Set(finished)])).toEqual(byKey(ids));
  expect(replica.service.server.health().handlers.work).toMatchObject({ running: 0, queued: 0, waiting: 0 });
  await scene.close();
  return { early, duplicates: finished.length - ids.length };
}

const RUNS = { seed: 1, numRuns: 60 };

describe('any history of jobs, faults and limits', () => {
  it('loses nothing, and finishes each key in order', async () => {
    await fc.assert(
      fc.asyncProperty(history(HARSH), async (played) => {
        await play(played);
      }),
      RUNS,
    );
  }, 120_000);

  it('has no early retry and no duplicate either, while no lease is lost', async () => {
    const property = fc.asyncProperty(history(MILD), async (played) => {
      expect(await play(played)).toEqual({ early: [], duplicates: 0 });
    });
    await fc.assert(property, RUNS);
  }, 120_000);
});
