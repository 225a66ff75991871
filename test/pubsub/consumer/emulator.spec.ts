import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { PubSub } from '@google-cloud/pubsub';
import { HandlerOutcome } from 'nestjs-outcomes';
import { DelayBeyondLeaseError, type PubSubHandlerOptions, PubSubPublisher } from 'nestjs-outcomes/pubsub';
import { type Emulator, findEmulator, startEmulator } from '../../support/emulator.js';
import { sleep, until } from '../../support/wait.js';
import { type Consumer, type Handle, range, startConsumer } from './harness.js';

const PATIENCE = 150_000;

(findEmulator() ? describe : describe.skip)("on Google's emulator", () => {
  let emulator: Emulator;
  let publisher: PubSubPublisher;
  const consumers: Consumer[] = [];

  beforeAll(async () => {
    emulator = await startEmulator();
    publisher = new PubSubPublisher({ apiEndpoint: emulator.host });
  }, PATIENCE);

  afterAll(async () => {
    await Promise.all([publisher.close(), ...consumers.map(({ app }) => app.close())]);
    await emulator.stop();
  });

  async function consume(name: string, handle: Handle, options?: PubSubHandlerOptions): Promise<Consumer> {
    const defaults = { apiEndpoint: emulator.host, createWithTopic: name, ackExtension: '10s', connectTimeout: '60s' };
    const consumer = await startConsumer([[name, handle, options]], defaults);
    consumers.push(consumer);
    return consumer;
  }

  /** When a message comes back, counted from its hold, after its holder got `signal` a second into it. */
  async function returnAfter(signal: NodeJS.Signals, delay: string): Promise<number> {
    await (await consume(signal, () => undefined)).app.close();
    await publisher.publish(signal, { id: 1 });
    const script = ['--import', './test/support/run-typescript.js', 'test/pubsub/consumer/holder.ts', signal, delay];
    const env = { ...process.env, PUBSUB_EMULATOR_HOST: emulator.host };
    const child = spawn(process.execPath, script, { env, stdio: ['ignore', 'pipe', 'inherit'], timeout: PATIENCE });
    const heldAt = Number(/\d{13}/.exec(String(await once(child.stdout, 'data')))?.[0]);
    await sleep(1000);
    child.kill(signal);
    await once(child, 'exit');
    expect(Date.now() - heldAt).toBeLessThan(20_000);
    // After a kill the emulator can waste whole leases on deliveries that reach nobody; fewer with many live streams.
    const { seen } = await consume(signal, () => undefined, { streams: 16 });
    return (await until(() => seen[0], 100_000)).at - heldAt;
  }

  it.concurrent(
    'holds for 25 s on 10 s leases, while other messages flow',
    async () => {
      const { seen } = await consume(
        'long',
        (name, { attempt }) => name === 1 && attempt === 1 && HandlerOutcome.retryAfter('25s'),
        { concurrency: 1 },
      );
      const id = await publisher.publish('long', 1, { headers: { tenant: 'x' } });
      await until(() => seen.length === 1, 60_000);
      await publisher.publish('long', 2);
      await until(() => seen.length === 3, 60_000);
      await sleep(500);
      expect(seen.map(({ payload }) => payload)).toEqual([1, 2, 1]);
      expect([seen[2].delivery.id, { ...seen[2].delivery.headers }]).toEqual([id, { tenant: 'x' }]);
      expect(seen[2].at - seen[0].at).toBeGreaterThanOrEqual(25_000);
    },
    PATIENCE,
  );

  it.concurrent(
    'returns a held message after SIGKILL',
    async () => {
      expect(await returnAfter('SIGKILL', '1h')).toBeGreaterThan(1000);
    },
    PATIENCE,
  );

  it.concurrent(
    'keeps a 20 s delay across SIGTERM',
    async () => {
      expect(await returnAfter('SIGTERM', '20s')).toBeGreaterThanOrEqual(20_000);
    },
    PATIENCE,
  );

  it.concurrent(
    'refuses a delay beyond maxLease, and the message comes back',
    async () => {
      const { seen, errors } = await consume(
        'beyond',
        (_, { attempt }) => attempt === 1 && HandlerOutcome.retryAfter('3h'),
        { maxLease: '2h', ackExtension: '600s' },
      );
      await publisher.publish('beyond', 1);
      await until(() => seen.length === 2, 60_000);
      expect(errors).toEqual([expect.any(DelayBeyondLeaseError)]);
    },
    PATIENCE,
  );

  it.concurrent(
    'stops at maxOutstanding, which the emulator itself ignores',
    async () => {
      const consumer = await consume('full', () => HandlerOutcome.retryAfter('5m'), { maxOutstanding: 100 });
      await Promise.all(range(150).map((index) => publisher.publish('full', index)));
      await until(() => consumer.codes().includes('SATURATED'), 60_000);
      await sleep(1000);
      expect(consumer.seen).toHaveLength(100);
    },
    PATIENCE,
  );

  it.concurrent(
    'keeps the order of a key across a retry',
    async () => {
      const consumer = await consume(
        'keyed',
        (name, { attempt }) => name === 0 && attempt === 1 && HandlerOutcome.retryAfter('2s'),
        { createWithTopic: { topic: 'keyed', ordering: true } },
      );
      await Promise.all(range(4).map((index) => publisher.publish('keyed', index, { orderingKey: 'one' })));
      await until(() => consumer.seen.length >= 5, 60_000);
      expect(consumer.payloads().slice(0, 5)).toEqual([0, 0, 1, 2, 3]);
    },
    PATIENCE,
  );

  it.concurrent(
    'names a deleted subscription in health, and recovers',
    async () => {
      const { server } = await consume('gone', () => undefined);
      const client = server.unwrap<PubSub>();
      await client.subscription('gone').delete();
      expect(await until(() => server.health().handlers.gone.problems[0], 60_000)).toContain('NOT_FOUND');
      await client.topic('gone').createSubscription('gone');
      await until(() => server.health().status === 'up', 60_000);
    },
    PATIENCE,
  );
});
