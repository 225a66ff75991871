import { Controller } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { HandlerOutcome } from 'nestjs-outcomes';
import { PubSubEvent, PubSubServer } from 'nestjs-outcomes/pubsub';
import { sleep } from '../../../lib/core/clock.js';
import { Status } from '../../../lib/pubsub/client/status.js';
import { freePort } from '../../support/wait.js';
import { type Handle, inWorld, range, startConsumer } from './harness.js';

const ack = (): void => undefined;
const holdUnlessFresh: Handle = (payload) => payload !== 'fresh' && HandlerOutcome.retryAfter('10m');

describe('flow control', () => {
  it(
    'handles a fresh message at once beside 5,000 holds',
    inWorld(async (world) => {
      const consumer = await world.consume(holdUnlessFresh);
      await world.publish([...range(5000), 'fresh']);
      expect([consumer.seen.length, consumer.server.health().handlers.work.waiting]).toEqual([5001, 5000]);
      await world.clock.advance(599_000);
      expect([consumer.seen.length, consumer.codes()]).toEqual([5001, []]);
    }),
  );

  it(
    'stops at maxOutstanding holds, across a reconnect too, and says why',
    inWorld(async (world) => {
      const consumer = await world.consume((...args) => args[1].attempt === 1 && holdUnlessFresh(...args), {
        maxOutstanding: 100,
        concurrency: 2,
      });
      await world.publish([...range(100), 'fresh']);
      world.broker.endStreams();
      await world.clock.advance(60_000);
      expect([consumer.seen.length, consumer.codes()]).toEqual([100, ['SATURATED']]);
      expect(consumer.server.health().handlers.work).toMatchObject({
        status: 'degraded',
        problems: [expect.stringContaining('extraHeld')],
      });
      await world.clock.advance(540_000);
      expect([world.unacked, consumer.server.health().status]).toEqual([0, 'up']);
    }),
  );

  it(
    'does not let the bytes of holds starve fresh messages',
    inWorld(async (world) => {
      const consumer = await world.consume(holdUnlessFresh, { maxOutstandingBytes: 5000 });
      await world.publish([...range(20).map(() => 'x'.repeat(1000)), 'fresh']);
      await world.clock.advance(5000);
      expect(consumer.payloads()).toContain('fresh');
    }),
  );

  it(
    'keeps to concurrency and to maxOutstanding over several streams that reconnect',
    inWorld(async (world) => {
      const { server } = await world.consume(() => sleep(world.clock, 1000), {
        maxOutstanding: 20,
        streams: 4,
        concurrency: 2,
      });
      await world.publish(range(60));
      expect(world.broker.stats('work')).toMatchObject({ streams: 4, leased: 20 });
      for (const second of range(30)) {
        expect(server.health().handlers.work.running).toBe(2);
        expect(world.broker.stats('work').leased).toBeLessThanOrEqual(20);
        if (second % 7 === 0) world.broker.endStreams();
        await world.clock.advance(1000);
      }
      expect(world.unacked).toBe(0);
    }),
  );
});

describe('streams', () => {
  it.each(Object.entries(Status))('reconnects after %s, and keeps its holds', (_, code) =>
    inWorld(async (world) => {
      const consumer = await world.consume(holdUnlessFresh);
      await world.publish(['held']);
      world.broker.endStreams(code);
      await world.clock.advance(120_000);
      await world.publish(['fresh']);
      expect([consumer.payloads(), consumer.server.health().status]).toEqual([['held', 'fresh'], 'up']);
    })(),
  );

  it(
    'leaves an idle stream alone, and replaces one that goes silent',
    inWorld(async (world) => {
      const consumer = await world.consume(ack);
      await world.clock.advance(3_600_000);
      expect(world.count('streamingPull')).toBe(1);
      world.broker.silenceStreams();
      await world.publish([1]);
      await world.clock.advance(60_000);
      expect([consumer.payloads(), consumer.codes()]).toEqual([[1], ['STREAM_SILENT']]);
    }),
  );

  it(
    'neither churns nor loses a hold where pings are never answered',
    inWorld(async (world) => {
      const consumer = await world.consume(() => HandlerOutcome.retryAfter('1h'));
      await world.publish([1]);
      for (const _ of range(170)) {
        world.broker.silenceStreams();
        await world.clock.advance(20_000);
      }
      expect([world.count('streamingPull'), consumer.seen.length, consumer.codes()]).toEqual([3, 1, []]);
    }),
  );

  it(
    'names a deleted subscription in health, serves the other, and recovers',
    inWorld(async (world) => {
      world.broker.createSubscription({ name: 'other', topic: 'jobs' });
      const { server, seen } = await world.start([
        ['work', ack],
        ['other', ack],
      ]);
      world.broker.deleteSubscription('other');
      await world.publish([1]);
      await world.clock.advance(60_000);
      expect(seen).toHaveLength(1);
      expect(server.health()).toMatchObject({
        status: 'degraded',
        handlers: { work: { status: 'up' }, other: { problems: [expect.stringMatching(/other.*NOT_FOUND/)] } },
      });
      world.broker.createSubscription({ name: 'other', topic: 'jobs' });
      await world.clock.advance(5000);
      expect(server.health().status).toBe('up');
    }),
  );
});

describe('start-up', () => {
  it(
    'needs no admin right for a subscription that exists',
    inWorld(async (world) => {
      world.broker.denyAdmin();
      const { seen } = await world.consume(ack, { createWithTopic: 'jobs' });
      await world.publish([1]);
      expect(seen).toHaveLength(1);
      await expect(world.start([['missing', ack, { createWithTopic: 'jobs' }]])).rejects.toThrow(
        /cannot be created.*PERMISSION_DENIED/,
      );
      await expect(world.start([['missing', ack]])).rejects.toThrow(/subscriptions\/missing.*NOT_FOUND/);
    }),
  );

  it(
    "subscribes to another project's topic without touching it",
    inWorld(async (world) => {
      const topic = 'projects/theirs/topics/events';
      world.broker.createTopic(topic);
      await world.start([['ours', ack, { createWithTopic: topic }]]);
      expect([world.broker.definitionOf('ours').topic, world.count('createTopic')]).toEqual([topic, 0]);
    }),
  );

  it(
    'creates ordering, a filter, a policy and a keeper for its letters',
    inWorld(async (world) => {
      const createWithTopic = {
        topic: 'fresh',
        ordering: true,
        filter: 'attributes:a',
        deadLetterPolicy: { topic: 'lost', maxAttempts: 7 },
      };
      await world.start([['logical', ack, { createWithTopic }]], { handlers: { logical: { subscription: 'real' } } });
      expect(world.broker.definitionOf('real')).toMatchObject({
        enableMessageOrdering: true,
        filter: 'attributes:a',
        deadLetterPolicy: { maxDeliveryAttempts: 7 },
      });
      expect(world.broker.hasSubscription('lost-kept')).toBe(true);
    }),
  );

  it('fails in bounded time on a dead address, and names it', async () => {
    const apiEndpoint = `127.0.0.1:${await freePort()}`;
    await expect(startConsumer([['work', ack]], { apiEndpoint, connectTimeout: '8s' })).rejects.toThrow(apiEndpoint);
  });

  it(
    'refuses options that cannot work',
    inWorld(async (world) => {
      expect(() => new PubSubServer({ projectID: 'x' } as never)).toThrow(/unknown option 'projectID'/);
      await expect(world.consume(ack, { maxAttempts: 3 })).rejects.toThrow(/deadLetterTopic/);
      await expect(
        world.start([
          ['work', ack],
          ['work', ack, { name: 'twin' }],
        ]),
      ).rejects.toThrow(/only one would get/);
    }),
  );
});

describe('routes in one subscription', () => {
  it(
    'reads the envelope and the attribute mode of nestjs-google-pubsub-microservice, and keeps what has no route',
    inWorld(async (world) => {
      const got: unknown[] = [];
      @Controller()
      class Orders {
        @PubSubEvent('order.created')
        created(@Payload() data: unknown): void {
          got.push(['created', data]);
        }

        @PubSubEvent({ role: 'order', cmd: 'pay' })
        paid(@Payload() data: unknown): void {
          got.push(['paid', data]);
        }
      }
      await world.start([], { routedIn: 'work', deadLetterTopic: 'dead' }, [Orders]);
      await world.publish([
        { pattern: 'order.created', data: 1 },
        { pattern: '{"cmd":"pay","role":"order"}', data: 2 },
        { pattern: { role: 'order', cmd: 'pay' }, data: 3 },
      ]);
      await world.publish([4], { attributes: { pattern: 'order.created' } });
      await world.publish([5], { attributes: { pattern: 'order.lost' } });
      expect(got.map(String).sort()).toEqual(['created,1', 'created,4', 'paid,2', 'paid,3']);
      expect(world.letters.map(({ attributes }) => attributes['x-dead-letter-reason'])).toEqual([
        "no handler has the route 'order.lost'",
      ]);
    }),
  );

  it(
    'gives a subscription all of a body that is no envelope of its own',
    inWorld(async (world) => {
      const consumer = await world.consume(ack);
      const bodies = [
        { id: 7, data: 1 },
        { pattern: 'zigzag', data: 1 },
      ];
      await world.publish(bodies);
      expect(consumer.payloads()).toEqual(bodies);
    }),
  );
});
