import { HandlerOutcome } from 'nestjs-outcomes';
import { sleep, until } from '../../support/wait.js';
import { onMosquitto } from './support/scene.js';
import { ack, gate, range, type Service } from './support/service.js';
import { TestStore } from './support/test-store.js';

const distinct = (service: Service, handler?: string): number => new Set(service.payloads(handler)).size;

describe("with the broker's stock settings", () => {
  onMosquitto('a burst of 20,000 into a 50 ms handler loses none', async (scene) => {
    const service = await scene.service({ burst: () => sleep(50) });
    await scene.publishAll('burst', range(20_000));
    await until(() => service.seen.length >= 20_000, 90_000);
    expect([service.seen.length, distinct(service)]).toEqual([20_000, 20_000]);
  });

  for (const hung of [1, 60]) {
    onMosquitto(
      `${hung} hung in one handler do not stop another's 500 messages in MQTT 3.1.1's window of 20`,
      async (scene) => {
        const { opened, open } = gate();
        const service = await scene.service({ hung: () => opened, other: ack });
        scene.defer(open);
        await scene.publishAll('hung', range(hung));
        await scene.publishAll('other', range(500));
        await until(() => distinct(service, 'other') === 500, 30_000);
        expect(service.server.health().handlers.hung.running).toBe(hung);

        open();
        await service.close();
        const next = await scene.service({ hung: ack, other: ack });
        await scene.publish('other', -1);
        await until(() => next.seen.length > 0);
        await sleep(300);
        expect(next.payloads()).toEqual([-1]);
      },
      { protocolVersion: 4, recent: true },
    );
  }
});

describe('in a large window', () => {
  onMosquitto(
    "a hung handler does not stop another's messages, behind it or beyond the window that it fills",
    async (scene) => {
      const { opened, open } = gate();
      const service = await scene.service({ hung: () => opened, other: ack }, { properties: { receiveMaximum: 300 } });
      scene.defer(open);
      await scene.publishAll('hung', range(300));
      await scene.publishAll('other', range(700));
      await until(() => distinct(service, 'other') === 700, 30_000);
      expect(service.seen).toHaveLength(800);
    },
    { recent: true },
  );
});

describe('at maxQueuedBytes', () => {
  for (const qos of [1, 0] as const) {
    onMosquitto(`reading pauses at QoS ${qos}, without a deadlock on a publish or a lost keep-alive`, async (scene) => {
      const { opened, open } = gate();
      const dead = await scene.listen('dead');
      const handle = async (text: string): Promise<unknown> => {
        await opened;
        await service.publisher.publish('out', 1);
        return text.startsWith('1') ? HandlerOutcome.deadLetter('one') : undefined;
      };
      const service = await scene.service(
        { in: [handle, { qos, codec: 'text', concurrency: 5, deadLetterTopic: 'dead' }] },
        { maxQueuedBytes: 200_000, keepalive: 2 },
      );
      scene.defer(open);
      await scene.publishAll(
        'in',
        range(100).map((n) => String(n).padEnd(10_000)),
      );
      await until(() => service.problems().some((problem) => problem.includes('maxQueuedBytes')));
      await sleep(4500);
      expect(service.server.health().handlers.in.queued).toBeLessThan(40);

      open();
      await until(() => service.seen.length === 100 && dead.length === 11, 30_000);
      expect(new Set(service.codes)).toEqual(new Set(['INTAKE_PAUSED']));
      await until(() => service.server.health().status === 'up');
    });
  }

  onMosquitto('a start does not wait for a SUBACK that lies behind a larger backlog', async (scene) => {
    await (await scene.service({ in: ack })).close();
    await scene.publishAll(
      'in',
      range(100).map((n) => String(n).padEnd(10_000)),
    );
    const service = await scene.service({ in: ack }, { maxQueuedBytes: 50_000 });
    await until(() => service.seen.length === 100);
    expect(service.payloads()).toEqual(range(100));
  });
});

describe('at maxPending', () => {
  onMosquitto(
    'due retries run and park again, though unparked originals fill the window',
    async (scene) => {
      const store = new TestStore();
      const service = await scene.service(
        { t: (_, { attempt }) => (attempt < 3 ? HandlerOutcome.retryAfter(30) : undefined) },
        { retryStore: store, maxPending: 5, properties: { receiveMaximum: 10 } },
      );
      await scene.publishAll('t', range(150));
      // With copies, which could not come back, each five would take six seconds.
      await until(() => service.seen.length === 450 && store.records.size === 0, 60_000);
      // A record's successor is written before it is cleared.
      expect(store.mostRecords).toBeLessThanOrEqual(10);
      expect(service.codes).toContain('TOO_MANY_RETRIES');
    },
    { recent: true },
  );
});
