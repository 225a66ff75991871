import { HandlerOutcome } from 'nestjs-outcomes';
import { replayDeadLetters, type ReplayOptions } from 'nestjs-outcomes/pubsub';
import { Status } from '../../lib/pubsub/client/status.js';
import { until } from '../support/wait.js';
import { overGrpc, type Served } from './support/served.js';
import { range } from './support/service.js';

function shelve({ broker }: Served, count: number, orderingKey?: string): void {
  broker.createSubscription({ name: 'work', topic: 'jobs' });
  broker.createSubscription({ name: 'letters', topic: 'dead', enableMessageOrdering: true });
  for (const index of range(count)) broker.publish('dead', { data: Buffer.from(String(index)), orderingKey });
}

function replay({ client }: Served, options: Partial<ReplayOptions> = {}): Promise<number> {
  return replayDeadLetters({ ...client, subscription: 'letters', topic: 'jobs', quietTime: '2s', ...options });
}

describe('replayDeadLetters', () => {
  it.concurrent("restores our letters and the service's as they were first published", () =>
    overGrpc(async (served) => {
      const { broker } = served;
      const deadLetterPolicy = { deadLetterTopic: 'dead', maxDeliveryAttempts: 5 };
      broker.createSubscription({ name: 'letters', topic: 'dead' });
      broker.createSubscription({ name: 'work', topic: 'jobs', deadLetterPolicy });
      const service = await served.start(
        { work: (body: Buffer) => (body[0] === 0xff ? HandlerOutcome.deadLetter('no') : HandlerOutcome.retry()) },
        { codec: 'bytes', deadLetterTopic: 'dead', backoff: { initial: 1 } },
      );
      const originals = [
        { data: Buffer.from([0xff, 0, 0x80]), attributes: { tenant: 'a' }, orderingKey: 'k' },
        { data: Buffer.alloc(0), attributes: { tenant: 'b' }, orderingKey: '' },
      ];
      for (const message of originals) broker.publish('jobs', message);
      await until(() => broker.stats('letters').unacked === 2);
      await service.close();

      const progress: number[] = [];
      expect(await replay(served, { onProgress: (count) => progress.push(count) })).toBe(2);
      const replayed = served
        .on('jobs')
        .slice(2)
        .map(({ data, attributes, orderingKey }) => ({ data, attributes, orderingKey }));
      const marked = originals.map((original) => ({
        ...original,
        attributes: { ...original.attributes, 'x-replay-of': expect.any(String) },
      }));
      expect(replayed).toEqual(expect.arrayContaining(marked));
      expect(progress).toEqual([1, 2]);
      expect(broker.stats('letters').unacked).toBe(0);
    }),
  );

  it.concurrent('keeps delivery.id through every replay, and out of the headers that a handler could pass on', () =>
    overGrpc(async (served) => {
      const { broker } = served;
      shelve(served, 0);
      const seen: unknown[] = [];
      await served.start(
        {
          work: (_: unknown, { id, headers }: any) => (
            seen.push([id, { ...headers }]),
            HandlerOutcome.deadLetter('no')
          ),
        },
        { deadLetterTopic: 'dead' },
      );
      const id = broker.publish('jobs', { data: Buffer.from('1'), attributes: { tenant: 'a' } });
      await until(() => broker.stats('letters').unacked === 1);
      expect([await replay(served), await replay(served)]).toEqual([1, 1]);
      expect(seen).toEqual(range(3).map(() => [id, { tenant: 'a' }]));
    }),
  );

  it.concurrent('ends when every letter dies again, and leaves the new ones ready for the next replay', () =>
    overGrpc(async (served) => {
      shelve(served, 2500);
      served.broker.onPublish(({ topic, data }) => {
        if (topic.endsWith('/jobs')) served.broker.publish('dead', { data });
      });
      expect(await replay(served)).toBe(2500);
      expect(new Set(served.on('jobs').map(({ data }) => data.toString())).size).toBe(2500);
      expect(served.broker.stats('letters')).toMatchObject({ unacked: 2500, leased: 0 });
    }),
  );

  it.concurrent('keeps the order of a key', () =>
    overGrpc(async (served) => {
      shelve(served, 20, 'key');
      expect(await replay(served)).toBe(20);
      expect(served.on('jobs').map(({ data }) => Number(data))).toEqual(range(20));
    }),
  );

  it.concurrent('acknowledges nothing that was not published', () =>
    overGrpc(async (served) => {
      shelve(served, 5);
      await expect(replay(served, { topic: 'absent' })).rejects.toThrow(/absent.*NOT_FOUND/);
      expect(served.broker.stats('letters')).toMatchObject({ unacked: 5, leased: 0 });
    }),
  );

  it.concurrent('waits for a publish that is slower than its quiet time', () =>
    overGrpc(async (served) => {
      shelve(served, 1);
      served.broker.failNext('publish', Status.UNAVAILABLE, { delay: 3000 });
      expect(await replay(served)).toBe(1);
      expect(served.broker.stats('letters').unacked).toBe(0);
    }),
  );

  it.concurrent('fails when its acknowledgements are refused', () =>
    overGrpc(async (served) => {
      shelve(served, 1);
      served.broker.failNext('acknowledge', Status.PERMISSION_DENIED);
      await expect(replay(served)).rejects.toMatchObject({ code: 'SETTLEMENT_FAILED' });
    }),
  );

  it.concurrent('does not take a broken stream for an empty subscription', () =>
    overGrpc(async (served) => {
      shelve(served, 1);
      const onProgress = (): void => {
        served.broker.failNext('streamingPull', Status.PERMISSION_DENIED, { times: Infinity });
        served.broker.endStreams(Status.PERMISSION_DENIED);
      };
      await expect(replay(served, { onProgress })).rejects.toMatchObject({ code: 'REPLAY_FAILED' });
    }),
  );

  it.concurrent('gives 0 for an empty subscription, and names a missing one and a bad option', () =>
    overGrpc(async (served) => {
      shelve(served, 0);
      expect(await replay(served, { quietTime: 50 })).toBe(0);
      await expect(replay(served, { subscription: 'absent' })).rejects.toThrow(/absent.*NOT_FOUND/);
      await expect(replay(served, { topic: 'a/b' })).rejects.toThrow("cannot use 'a/b'");
      await expect(replay(served, { topic: undefined })).rejects.toThrow("'topic'");
      await expect(replay(served, { projectID: 'x' } as object)).rejects.toThrow('projectID');
    }),
  );
});
