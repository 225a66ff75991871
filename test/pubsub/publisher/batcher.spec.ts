import { Status } from '../../../lib/pubsub/client/status.js';
import { Batcher } from '../../../lib/pubsub/publisher/batcher.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import { MemoryPubSub } from '../../../lib/testing/pubsub/memory-pubsub.js';

async function start() {
  const clock = new PausedClock();
  const broker = new MemoryPubSub(clock);
  broker.createTopic('orders');
  const published: string[] = [];
  const requests: unknown[] = [];
  broker.onPublish(({ data }) => published.push(data.toString()));
  broker.onCall(({ messages }) => requests.push(messages));
  const batcher = new Batcher(await broker.connector({}), clock, 60_000);
  const publish = (body: string, orderingKey?: string) =>
    batcher
      .publish('projects/test-project/topics/orders', { data: Buffer.from(body), orderingKey })
      .catch((error: Error) => error.message);
  return { clock, broker, batcher, published, requests, publish };
}

describe('the publish batcher', () => {
  it('fills requests, one key each, and gives every message its id', async () => {
    const { publish, requests } = await start();
    const ids = await Promise.all([...Array.from({ length: 1500 }, () => publish('a')), publish('b', 'k')]);
    expect(requests).toEqual([1000, 500, 1]);
    expect(new Set(ids).size).toBe(1501);
  });

  it("keeps a key's order through retries, while other keys pass", async () => {
    const { publish, broker, clock, published } = await start();
    broker.failNext('publish');
    void publish('k1', 'k');
    await clock.settle();
    void Promise.all([publish('k2', 'k'), publish('other', 'l')]);
    await clock.advance(1000);
    expect(published).toEqual(['other', 'k1', 'k2']);
  });

  it('fails at the time limit with what waits behind, and then resumes the key', async () => {
    const { publish, broker, clock, published } = await start();
    const lift = broker.failNext('publish', Status.UNAVAILABLE, { times: Infinity });
    const first = publish('1', 'k');
    await clock.advance(30_000);
    const second = publish('2', 'k');
    await clock.advance(30_000);
    expect(await first).toMatch(/did not confirm .* in 1m: UNAVAILABLE/);
    expect(await second).toMatch(/an earlier message with its ordering key failed/);
    lift();
    await publish('3', 'k');
    expect(published).toEqual(['3']);
  });

  it('does not retry a refusal, and names the fix', async () => {
    const { publish, broker, requests } = await start();
    broker.failNext('publish', Status.PERMISSION_DENIED);
    expect(await publish('a')).toMatch(/roles\/pubsub.publisher/);
    expect(requests).toHaveLength(1);
  });

  it('refuses a forbidden message alone', async () => {
    const { publish } = await start();
    expect(await Promise.all([publish(''), publish('a')])).toEqual([expect.stringMatching(/needs a body/), '1']);
  });

  it('fails what is unconfirmed when it closes, and leaves no timer', async () => {
    const { publish, broker, batcher, clock } = await start();
    broker.failNext('publish');
    const result = publish('a');
    await clock.settle();
    batcher.close();
    expect(await result).toMatch(/closed before/);
    expect(clock.fireNext(Infinity)).toBe(false);
  });
});
