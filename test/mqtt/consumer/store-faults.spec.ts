import { HandlerOutcome } from 'nestjs-outcomes';
import { sleep, until } from '../../support/wait.js';
import { onMosquitto } from './support/scene.js';
import { ack, range } from './support/service.js';
import { TestStore } from './support/test-store.js';

describe('while the store fails', () => {
  for (const outcome of [HandlerOutcome.retryAfter('1h'), HandlerOutcome.deadLetter('no')]) {
    onMosquitto(`a ${outcome.kind} leaves the original unacknowledged`, async (scene) => {
      const store = Object.assign(new TestStore(), { isBroken: true });
      const first = await scene.service({ t: () => outcome }, { retryStore: store });
      await scene.publish('t', 1);
      await until(() => first.problems().some((problem) => problem.includes('the disk is full')));
      await first.close();
      expect(new Set(first.codes)).toEqual(new Set(['STORE_FAILED', 'SHUTDOWN_INCOMPLETE']));

      const second = await scene.service({ t: ack });
      await until(() => second.seen.length === 1);
      expect(second.seen[0].delivery.attempt).toBe(1);
    });
  }

  onMosquitto('each step is repeated, and health recovers by itself', async (scene) => {
    const store = new TestStore();
    const service = await scene.service(
      {
        t: (_, { attempt }) => {
          store.isBroken = true;
          return attempt === 1 ? HandlerOutcome.retryAfter(1000) : undefined;
        },
      },
      { retryStore: store },
    );
    await scene.publish('t', 1);
    for (const step of ['park', 'clear']) {
      await until(() => service.problems().some((problem) => problem.includes(`could not ${step}`)));
      store.isBroken = false;
    }
    await until(() => service.server.health().status === 'up');
    expect([service.seen.length, store.parks, store.records.size]).toEqual([2, 1, 0]);
  });
});

onMosquitto('a retry that another replica has claimed is neither run nor cleared', async (scene) => {
  const store = Object.assign(new TestStore(), { beforeClaim: (rival, request) => rival.claim(request) });
  const heard = await scene.listen('t');
  const service = await scene.service({ t: () => HandlerOutcome.retry() }, { retryStore: store });
  await scene.publish('t', 1);
  await until(() => store.parks === 1 && service.server.waiting().length === 0 && heard.length > 0);
  await sleep(100);
  expect([service.seen.length, heard.length, store.records.size]).toEqual([1, 1, 1]);
});

onMosquitto('retries past maxPendingBytes wait for room, and are parked at a graceful stop', async (scene) => {
  const store = new TestStore(false);
  const options = { retryStore: store, maxPendingBytes: 3000 };
  const service = await scene.service({ t: () => HandlerOutcome.retryAfter('1h') }, options);
  await scene.publishAll(
    't',
    range(10).map((n) => String(n).padEnd(1000)),
  );
  await until(() => service.seen.length === 10);
  await until(() => store.records.size >= 3);
  expect([store.records.size, service.problems()]).toEqual([3, [expect.stringContaining('maxPendingBytes (3000)')]]);
  await service.close();
  expect(store.records.size).toBe(10);
});
