import fc from 'fast-check';
import { sleep } from '../../lib/core/clock.js';
import { Turns } from '../../lib/core/dispatch/turns.js';
import { MemoryServer, MemoryStore } from '../../lib/store/memory/memory-store.js';
import { Timetable } from '../../lib/store/memory/timetable.js';
import { encodeRecord } from '../../lib/store/record-format.js';
import { PausedClock } from '../../lib/testing/paused-clock.js';
import { closeReplicas, idsOf, record, replica } from './support.js';

const SEEDED = { seed: 20_270_104, numRuns: 100 };
afterEach(closeReplicas);

test('a timetable gives what is due and not removed, by time and then in the order of adding', () => {
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(5), fc.boolean())), fc.nat(5), (rows, dueBy) => {
      const timetable = new Timetable(new PausedClock(0));
      const records = rows.map(([dueAt]) => record({ dueAt }));
      for (const each of records) timetable.add(each, encodeRecord(each));
      const kept = records.filter(({ id }, index) => rows[index][1] || (timetable.remove(id), false));
      const expected = kept.filter(({ dueAt }) => dueAt <= dueBy).sort((a, b) => a.dueAt - b.dueAt);
      expect(timetable.claim({ queue: 'readings', dueBy, count: Infinity })).toEqual(expected);
      expect(timetable.peek()).toHaveLength(kept.length - expected.length);
    }),
    SEEDED,
  );
});

test('records that are added together keep their order, though the process is held up between two readings of the clock', () => {
  let readings = 0;
  const timetable = new Timetable(Object.assign(new PausedClock(0), { elapsed: () => (++readings === 2 ? 50 : 0) }));
  const records = [0, 1, 2].map((dueAt) => record({ dueAt }));
  for (const each of records) timetable.add(each, encodeRecord(each));
  expect(timetable.claim({ queue: 'readings', dueBy: 100, count: 3 })).toEqual(records);
});

test('a record in a timetable keeps no pool of buffers alive', () => {
  const timetable = new Timetable(new PausedClock());
  const small = record();
  timetable.add(small, encodeRecord(small));
  expect(timetable.bytesOf(small.id)!.buffer.byteLength).toBe(encodeRecord(small).length);
});

test('a store that is slow shows in health, with the writes that wait for it', async () => {
  const clock = new PausedClock();
  const store = Object.assign(new MemoryStore(), { write: () => sleep(clock, 8000) });
  const { scheduler, park, problems } = await replica(() => store, { prefix: 'svc', clock });
  void park(record(), record());
  await clock.advance(5000);
  expect([scheduler.state('readings').storing, problems()]).toEqual([
    2,
    [expect.stringContaining('2 writes unconfirmed')],
  ]);
  await clock.advance(3000);
  expect([scheduler.state('readings').storing, problems()]).toEqual([0, []]);
});

test('a held message ends as nothing or as its successor, however writes lag, fail or lose their answer', async () => {
  const fault = fc.record({ lag: fc.nat(30), fails: fc.constantFrom('no', 'no', 'before', 'after') });
  const story = fc.record({ heldAt: fc.nat(50), runsFor: fc.nat(50), retries: fc.boolean() });
  await fc.assert(
    fc.asyncProperty(fc.array(fault), fc.array(story), async (faults, stories) => {
      const clock = new PausedClock();
      const store = new MemoryStore(new MemoryServer(clock));
      const write = store.write.bind(store);
      store.write = async (changes) => {
        const { lag, fails } = faults.pop() ?? { lag: 0, fails: 'no' };
        await sleep(clock, lag);
        if (fails !== 'before') await write(changes);
        if (fails !== 'no') throw new Error('no answer');
      };
      const { scheduler } = await replica(() => store, { prefix: 'svc', clock });
      const successors: { id: string }[] = [];
      for (const { heldAt, runsFor, retries } of stories) {
        clock.after(heldAt, () => {
          const [claim, next] = [scheduler.hold(record(), () => undefined)!, record()];
          const end = () =>
            retries ? scheduler.park(claim, [next], () => successors.push(next)) : scheduler.clear(claim);
          clock.after(runsFor, end);
        });
      }
      await clock.advance(120_000);
      const { value: page } = await store.list()[Symbol.asyncIterator]().next();
      expect(successors).toHaveLength(stories.filter(({ retries }) => retries).length);
      expect(idsOf(page.map((listed) => listed.record))).toEqual(idsOf(successors));
      expect([scheduler.state('readings').storing, scheduler.quota.count]).toEqual([0, successors.length]);
    }),
    SEEDED,
  );
});

test('a run that is told that it is alone is so until it is told otherwise, and none that hangs stops the others', async () => {
  const run = fc.record({
    at: fc.nat(100),
    lasts: fc.oneof(fc.nat(100), fc.constantFrom(40_000, Infinity)),
    needsSolitude: fc.boolean(),
  });
  await fc.assert(
    fc.asyncProperty(fc.array(run), async (runs) => {
      const clock = new PausedClock();
      const turns = Turns.of(clock);
      const running = new Set<{ isAlone: boolean }>();
      let [started, clashes] = [0, 0];
      for (const { at, lasts, needsSolitude } of runs) {
        void sleep(clock, at).then(async () => {
          const turn = { isAlone: false };
          turn.isAlone = await turns.wait({ needsSolitude, crowded: () => (turn.isAlone = false) });
          started++;
          if (running.add(turn).size > 1 && [...running].some(({ isAlone }) => isAlone)) clashes++;
          await sleep(clock, lasts);
          running.delete(turn);
          turns.leave();
        });
      }
      await clock.advance(3_600_000);
      expect([started, clashes]).toEqual([runs.length, 0]);
    }),
    SEEDED,
  );
});
