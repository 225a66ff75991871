import fc from 'fast-check';
import { Limiter } from '../../lib/core/limiter.js';

type Job = { id: number; key: string | undefined };

describe('the limiter', () => {
  it('runs every job once, within its limit, one at a time and in order for each key', () => {
    const keys = fc.array(fc.constantFrom('a', 'b', 'c', undefined), { maxLength: 60 });
    fc.assert(
      fc.property(keys, fc.integer({ min: 1, max: 5 }), fc.infiniteStream(fc.nat()), (jobKeys, concurrency, picks) => {
        const running: Job[] = [];
        const started: Job[] = [];
        const limiter = new Limiter<Job>(concurrency, (job) => {
          expect(running.length).toBeLessThan(concurrency);
          expect(running.filter(({ key }) => key !== undefined && key === job.key)).toEqual([]);
          running.push(job);
          started.push(job);
        });
        const finishOne = () => limiter.finish(running.splice(picks.next().value % running.length, 1)[0]);
        limiter.open();
        jobKeys.forEach((key, id) => {
          limiter.push({ id, key });
          expect(limiter.queued).toBe(id + 1 - started.length);
          if (picks.next().value % 2) finishOne();
        });
        while (running.length > 0) finishOne();

        for (const key of ['a', 'b', 'c', undefined]) {
          expect(started.filter((job) => job.key === key).map(({ id }) => id)).toEqual(
            jobKeys.flatMap((other, id) => (other === key ? [id] : [])),
          );
        }
      }),
      { seed: 1, numRuns: 200 },
    );
  });

  it('keeps the stack flat when jobs finish at once', () => {
    let done = 0;
    const limiter: Limiter<Job> = new Limiter(1, (job) => {
      done++;
      limiter.finish(job);
    });
    for (let id = 0; id < 100_000; id++) limiter.push({ id, key: 'one' });
    expect(done).toBe(0);
    limiter.open();
    expect(done).toBe(100_000);
  });

  it('gives back what is queued when it closes', () => {
    const limiter = new Limiter<Job>(1, () => undefined);
    limiter.open();
    (['a', 'a', 'b'] as const).forEach((key, id) => limiter.push({ id, key }));
    expect(limiter.close().map(({ id }) => id)).toEqual([2, 1]);
    expect(limiter.queued).toBe(0);
  });
});
