import { systemClock } from '../../../lib/core/clock.js';
import type { ApiError, PubSubApi, ReceivedMessage, SubscriptionDefinition } from '../../../lib/pubsub/api.js';
import { connectToGoogle } from '../../../lib/pubsub/client/google-api.js';
import { Status } from '../../../lib/pubsub/client/status.js';
import { servePubSub } from '../../../lib/testing/pubsub/grpc-server.js';
import { MemoryPubSub } from '../../../lib/testing/pubsub/memory-pubsub.js';
import { findEmulator, startEmulator } from '../../support/emulator.js';
import { sleep, until } from '../../support/wait.js';

const legs = ['in process', 'over gRPC', ...(findEmulator() ? ["on Google's emulator"] : [])];
const text = (body: string, orderingKey?: string) => ({ data: Buffer.from(body), orderingKey });
const bodies = (received: ReceivedMessage[]) => received.map(({ message }) => message.data.toString());

describe.each(legs)('the Pub/Sub API %s', (leg) => {
  /** For what the emulator ignores or does out of order. */
  const itOnOurs = leg.includes('emulator') ? it.skip : it;
  const broker = new MemoryPubSub(systemClock);
  let api: PubSubApi;
  let stop: (() => Promise<void>) | undefined;
  let count = 0;

  beforeAll(async () => {
    let host: string | undefined;
    if (leg === 'over gRPC') ({ host, close: stop } = await servePubSub(broker).then((s) => ({ ...s })));
    else if (leg !== 'in process') ({ host, stop } = await startEmulator().then((s) => ({ ...s })));
    api = await (host ? connectToGoogle({ apiEndpoint: host }) : broker.connector({}));
  }, 90_000);

  afterAll(async () => {
    await api.close();
    await stop?.();
    broker.close();
  });

  function pull(subscription: string, maxOutstandingMessages = 0) {
    const seen = { opened: false, responses: 0, received: [] as ReceivedMessage[], errors: [] as ApiError[] };
    const stream = api.streamingPull(
      { subscription, clientId: 'test', streamAckDeadlineSeconds: 60, maxOutstandingMessages, maxOutstandingBytes: 0 },
      {
        opened: () => (seen.opened = true),
        data: ({ receivedMessages }) => {
          seen.responses++;
          seen.received.push(...receivedMessages);
        },
        ended: (error) => seen.errors.push(error),
      },
    );
    const nth = (n: number) => until(() => seen.received[n - 1]);
    return { seen, stream, nth };
  }

  async function subscribe(definition: Partial<SubscriptionDefinition> = {}, limit = 0) {
    const topic = `projects/test-project/topics/topic-${++count}`;
    const name = `projects/other-project/subscriptions/subscription-${count}`;
    await api.createTopic(topic);
    await api.createSubscription({ name, topic, ...definition });
    return { topic, name, ...pull(name, limit) };
  }

  it('opens a stream on an idle subscription, and answers a ping', async () => {
    const { seen, stream } = await subscribe();
    await until(() => seen.opened && seen.responses === 1);
    stream.ping();
    await until(() => seen.responses === 2);
    expect(seen).toMatchObject({ received: [], errors: [] });
  });

  it('ends a stream on a missing subscription without opening it', async () => {
    const { seen } = pull('projects/test-project/subscriptions/missing');
    expect((await until(() => seen.errors[0])).code).toBe(Status.NOT_FOUND);
    expect(seen.opened).toBe(false);
  });

  it('delivers an empty body as an empty Buffer, and the same message after a nack', async () => {
    const { topic, name, nth } = await subscribe();
    const [messageId] = await api.publish(topic, [{ data: Buffer.alloc(0), attributes: { a: 'é' } }]);
    await api.modifyAckDeadline(name, [(await nth(1)).ackId], 0);
    const { message, deliveryAttempt } = await nth(2);
    expect([message.messageId, { ...message.attributes }, message.orderingKey]).toEqual([messageId, { a: 'é' }, '']);
    expect([Buffer.isBuffer(message.data), message.data.length, deliveryAttempt]).toEqual([true, 0, 0]);
    expect(Number(message.publishTime?.seconds)).toBeGreaterThan(1e9);
  });

  it('redelivers when a lease ends, and not what was acknowledged', async () => {
    const { topic, name, nth, seen } = await subscribe();
    await api.publish(topic, [text('a'), text('b')]);
    const [acked, kept] = [await nth(1), await nth(2)];
    await api.acknowledge(name, [acked.ackId]);
    await api.modifyAckDeadline(name, [acked.ackId, kept.ackId], 1);
    await nth(3);
    expect(bodies(seen.received.slice(2))).toEqual(bodies([kept]));
  });

  it('names what is missing, or there already', async () => {
    const { topic } = await subscribe();
    await expect(api.createTopic(topic)).rejects.toMatchObject({ code: Status.ALREADY_EXISTS });
    await expect(api.publish(`${topic}-x`, [text('a')])).rejects.toMatchObject({ code: Status.NOT_FOUND });
  });

  it('counts attempts, and forwards to the dead-letter topic', async () => {
    const dead = await subscribe();
    const { topic, name, nth } = await subscribe({
      deadLetterPolicy: { deadLetterTopic: dead.topic, maxDeliveryAttempts: 5 },
    });
    await api.publish(topic, [text('a')]);
    for (let attempt = 1; attempt <= 5; attempt++) {
      expect((await nth(attempt)).deliveryAttempt).toBe(attempt);
      await api.modifyAckDeadline(name, [(await nth(attempt)).ackId], 0);
    }
    expect((await dead.nth(1)).message.attributes.CloudPubSubDeadLetterSourceDeliveryCount).toBe('5');
  });

  itOnOurs("carries a message above gRPC's default limit", async () => {
    const { topic, nth } = await subscribe();
    await api.publish(topic, [{ data: Buffer.alloc(9_000_000) }]);
    expect((await nth(1)).message.data.length).toBe(9_000_000);
  });

  itOnOurs("stops at a stream's limit, and filters", async () => {
    const { topic, name, nth, seen } = await subscribe({ filter: 'NOT attributes:skip' }, 2);
    await api.publish(topic, [{ ...text('x'), attributes: { skip: '1' } }, text('a'), text('b'), text('c')]);
    await nth(2);
    await sleep(50);
    expect(bodies(seen.received)).toEqual(['a', 'b']);
    await api.acknowledge(name, [seen.received[0].ackId]);
    expect(bodies([await nth(3)])).toEqual(['c']);
  });

  itOnOurs('redelivers the later messages of a key with a nacked one, acknowledged or not', async () => {
    const { topic, name, nth, seen } = await subscribe({ enableMessageOrdering: true });
    await api.publish(topic, [text('a', 'k'), text('b', 'k'), text('c', 'k')]);
    await api.acknowledge(name, [(await nth(1)).ackId, (await nth(3)).ackId]);
    await api.modifyAckDeadline(name, [(await nth(2)).ackId], 0);
    await nth(5);
    expect(bodies(seen.received)).toEqual(['a', 'b', 'c', 'b', 'c']);
  });

  itOnOurs('gives a result for each stale ack id where delivery is exactly once', async () => {
    const { topic, name, nth } = await subscribe({ enableExactlyOnceDelivery: true });
    await api.publish(topic, [text('a')]);
    const stale = (await nth(1)).ackId;
    await api.modifyAckDeadline(name, [stale], 0);
    const error = await api.acknowledge(name, [stale, (await nth(2)).ackId]).catch((e: ApiError) => e);
    expect({ ...error?.ackIdFailures }).toEqual({ [stale]: 'PERMANENT_FAILURE_INVALID_ACK_ID' });
    expect(broker.stats(name).unacked).toBe(0);
  });

  itOnOurs("refuses what is over the service's limits", async () => {
    const { topic, name } = await subscribe();
    for (const call of [
      () => api.publish(topic, [text('a', 'k'), text('b', 'l')]),
      () => api.publish(topic, [{ ...text('a'), attributes: { goog: 'x' } }]),
      () => api.modifyAckDeadline(name, ['id'], 601),
      () => api.acknowledge(name, Array<string>(3000).fill('x'.repeat(176))),
    ]) {
      await expect(call()).rejects.toMatchObject({ code: Status.INVALID_ARGUMENT });
    }
  });

  itOnOurs('makes each call once, and reports a stream that ends cleanly', async () => {
    const { topic, name, seen } = await subscribe();
    broker.failNext('publish');
    await expect(api.publish(topic, [text('a')])).rejects.toMatchObject({ code: Status.UNAVAILABLE });
    await until(() => seen.opened);
    broker.endStreams(Status.OK, name);
    expect((await until(() => seen.errors[0])).code).toBe(Status.OK);
  });
});
