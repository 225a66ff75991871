import { HandlerOutcome } from 'nestjs-outcomes';
import { DelayBeyondLeaseError } from 'nestjs-outcomes/pubsub';
import { EMPTY } from 'rxjs';
import { sleep } from '../../../lib/core/clock.js';
import { Status } from '../../../lib/pubsub/client/status.js';
import { type Handle, inWorld, range } from './harness.js';

const once =
  (delay: string): Handle =>
  (_, { attempt }) =>
    attempt === 1 ? HandlerOutcome.retryAfter(delay) : undefined;
const POLICY = { deadLetterPolicy: { deadLetterTopic: 'dead', maxDeliveryAttempts: 5 } };

describe('holds', () => {
  it(
    'brings one message back after each delay, and publishes nothing',
    inWorld(async (world) => {
      const { seen } = await world.consume(
        (_, { attempt }) => attempt < 4 && HandlerOutcome.retryAfter(500 * 2 ** attempt),
      );
      await world.publish([1]);
      await world.clock.advance(60_000);
      expect(seen.map(({ at }) => at)).toEqual([0, 1000, 3000, 7000]);
      expect(new Set(seen.map(({ delivery }) => delivery.id)).size).toBe(1);
      expect([world.count('publish'), world.unacked]).toEqual([0, 0]);
    }),
  );

  it(
    'honours a delay of maxLease in full, however long the handler took',
    inWorld(async (world) => {
      const { seen } = await world.consume((...args) => sleep(world.clock, 50_000).then(() => once('2m')(...args)), {
        maxLease: '2m',
        ackExtension: '10s',
      });
      await world.publish([1]);
      await world.clock.advance(300_000);
      expect(seen.map(({ at }) => at)).toEqual([0, 170_000]);
    }),
  );

  it.each([
    ['0s', 3000, [0, 0, 0, 0, 1000, 3000]],
    ['3h', 7_200_000, [0, 0, 3_600_000, 7_200_000]],
  ])('brakes a handler that always asks for %s', (delay, time, runs) =>
    inWorld(async (world) => {
      const { seen, errors } = await world.consume(() => HandlerOutcome.retryAfter(delay));
      await world.publish([1]);
      await world.clock.advance(time);
      expect(seen.map(({ at }) => at)).toEqual(runs);
      expect(errors.some((error) => error instanceof DelayBeyondLeaseError)).toBe(delay === '3h');
    })(),
  );

  it(
    'settles a throw, a rejection, nothing and an empty Observable once each',
    inWorld(async (world) => {
      const ends = [
        () => JSON.parse('{') as unknown,
        () => Promise.reject(new Error('no')),
        () => undefined,
        () => EMPTY,
      ];
      const consumer = await world.consume((index, { attempt }) => attempt === 1 && ends[index as number]());
      await world.publish(range(4));
      await world.clock.advance(5000);
      expect(consumer.payloads()).toEqual([0, 1, 2, 3, 0, 1]);
      expect(world.calls.flatMap(({ ackIds = [] }) => ackIds)).toHaveLength(6);
    }),
  );

  it(
    'finishes good messages in one call, while a failing one backs off',
    inWorld(async (world) => {
      const { seen } = await world.consume((index) => index === 0 && Promise.reject(new Error('no')));
      await world.publish(range(101));
      await world.clock.advance(7000);
      expect([seen.length, world.unacked, world.count('acknowledge')]).toEqual([104, 1, 1]);
    }),
  );

  it(
    'sends a nack only after an extension that is on its way',
    inWorld(async (world) => {
      const { seen } = await world.consume(once('3s'));
      world.broker.failNext('modifyAckDeadline', Status.DEADLINE_EXCEEDED, { delay: 4000, takesEffect: true });
      await world.publish([1]);
      await world.clock.advance(10_000);
      expect(seen.map(({ at }) => at)).toEqual([0, 6000]);
    }),
  );

  it(
    'lets a redelivery of a held or running message only replace its ack id',
    inWorld(
      async (world) => {
        const { seen } = await world.consume((index, delivery) =>
          index === 0 ? once('30s')(index, delivery) : sleep(world.clock, 5000),
        );
        await world.publish([0, 1]);
        world.broker.expireLeases();
        await world.clock.advance(40_000);
        expect([seen.map(({ at }) => at), world.unacked]).toEqual([[0, 0, 30_000], 0]);
      },
      { enableExactlyOnceDelivery: true },
    ),
  );

  it(
    'aborts a handler that outlives maxLease, and runs no retry beside it',
    inWorld(async (world) => {
      const consumer = await world.consume(() => sleep(world.clock, 200_000), {
        maxLease: '30s',
        ackExtension: '10s',
        timeout: '60s',
      });
      await world.publish([1]);
      await world.clock.advance(30_000);
      expect([consumer.seen[0].delivery.signal.aborted, consumer.codes()]).toEqual([true, ['LEASE_EXPIRED']]);
      await world.clock.advance(160_000);
      expect(consumer.seen).toHaveLength(1);
    }),
  );
});

describe('dead letters', () => {
  const hopeless = (): HandlerOutcome => HandlerOutcome.deadLetter('hopeless');

  it(
    'keeps bytes and attributes, and is not acknowledged until confirmed',
    inWorld(async (world) => {
      const consumer = await world.consume(hopeless, { deadLetterTopic: 'dead' });
      world.broker.failNext('publish', Status.PERMISSION_DENIED);
      await world.publish([{ a: 1 }], { attributes: { tenant: 'x' } });
      expect([world.unacked, consumer.codes()]).toEqual([1, ['DEAD_LETTER_FAILED']]);
      await world.clock.advance(60_000);
      expect([world.unacked, String(world.letters[0].data)]).toEqual([0, '{"a":1}']);
      expect(world.letters[0].attributes).toMatchObject({ tenant: 'x', 'x-dead-letter-reason': 'hopeless' });
    }),
  );

  it.each([99, 100])('fits a message that has %i attributes', (count) =>
    inWorld(async (world) => {
      await world.consume(hopeless, { deadLetterTopic: 'dead' });
      const attributes = Object.fromEntries(range(count).map((index) => [`k${index}`, 'v']));
      await world.publish([1], { attributes });
      expect(world.letters[0].attributes).toEqual({
        ...attributes,
        ...(count === 99 && { 'x-dead-letter-reason': 'hopeless' }),
      });
    })(),
  );

  it(
    'holds broken JSON that has nowhere to go, and handles what follows',
    inWorld(async (world) => {
      const consumer = await world.consume(() => undefined);
      await world.publish([Buffer.from('{'), Buffer.alloc(0), 7], { attributes: { a: 'b' } });
      await world.clock.advance(600_000);
      expect([consumer.payloads(), world.unacked]).toEqual([[undefined, 7], 1]);
      expect(consumer.errors.filter(({ code }) => code === 'NO_DEAD_LETTER_TOPIC')).toHaveLength(2);
    }),
  );

  it(
    "nacks toward the subscription's own policy",
    inWorld(async (world) => {
      const { seen } = await world.consume(hopeless);
      await world.publish([1]);
      expect([seen.map(({ delivery }) => delivery.attempt), world.letters.length]).toEqual([[1, 2, 3, 4, 5], 1]);
    }, POLICY),
  );
});

describe('exactly-once subscriptions', () => {
  const EXACTLY_ONCE = { enableExactlyOnceDelivery: true };

  it(
    'goes on delivering after more nacks than its limit',
    inWorld(async (world) => {
      const { seen } = await world.consume(once('0s'), { maxOutstanding: 2 });
      await world.publish(range(5));
      expect([seen.length, world.unacked]).toEqual([10, 0]);
    }, EXACTLY_ONCE),
  );

  it(
    'retries a transient result, and reports a permanent one',
    inWorld(async (world) => {
      const consumer = await world.consume(() => undefined);
      for (const [ackIdFailure, unacked] of [
        ['TRANSIENT_FAILURE_UNORDERED_ACK_ID', 0],
        ['PERMANENT_FAILURE_INVALID_ACK_ID', 1],
      ] as const) {
        world.broker.failNext('acknowledge', Status.INVALID_ARGUMENT, { ackIdFailure });
        await world.publish([1]);
        await world.clock.advance(1000);
        expect([world.unacked, consumer.errors.length]).toEqual([unacked, unacked]);
      }
      expect(consumer.codes()).toEqual(['SETTLEMENT_FAILED']);
    }, EXACTLY_ONCE),
  );

  it(
    'runs no delivery whose receipt was refused',
    inWorld(
      async (world) => {
        const { seen } = await world.consume(() => undefined);
        world.broker.failNext('modifyAckDeadline', Status.INVALID_ARGUMENT, {
          ackIdFailure: 'PERMANENT_FAILURE_INVALID_ACK_ID',
        });
        await world.publish([1]);
        await world.clock.advance(70_000);
        expect(seen.map(({ delivery }) => delivery.attempt)).toEqual([2]);
      },
      { ...EXACTLY_ONCE, ...POLICY },
    ),
  );
});

describe('ordering keys', () => {
  it(
    'counts as holds the messages that were queued behind a key before its hold began',
    inWorld(async (world) => {
      const consumer = await world.consume(
        (name) => name === 0 && sleep(world.clock, 1000).then(() => HandlerOutcome.retryAfter('10m')),
        { maxOutstanding: 10, extraHeld: 100 },
      );
      await world.publish(range(10), { orderingKey: 'one' });
      await world.publish(['x'], { orderingKey: 'two' });
      await world.clock.advance(5000);
      expect(consumer.payloads()).toEqual([0, 'x']);
    }),
  );

  it.each([true, false])(
    'runs nothing of a key ahead of its hold (ordered subscription: %s)',
    (enableMessageOrdering) =>
      inWorld(
        async (world) => {
          const consumer = await world.consume((name, delivery) => name === 'a' && once('10s')(name, delivery));
          await world.publish(['a', 'b'], { orderingKey: 'one' });
          await world.publish(['c'], { orderingKey: 'one' });
          await world.publish(['x'], { orderingKey: 'two' });
          await world.clock.advance(10_000);
          expect([consumer.payloads().join(''), world.unacked]).toEqual(['axabc', 0]);
          expect(consumer.seen[0].delivery.orderingKey).toBe('one');
        },
        { enableMessageOrdering },
      )(),
  );

  it(
    "counts a held key's backlog as holds, so that other keys flow",
    inWorld(async (world) => {
      const consumer = await world.consume((name) => name === 0 && HandlerOutcome.retryAfter('10m'), {
        maxOutstanding: 10,
        extraHeld: 100,
      });
      await world.publish(range(50), { orderingKey: 'one' });
      await world.publish(['x'], { orderingKey: 'two' });
      expect(consumer.payloads()).toEqual([0, 'x']);
    }),
  );
});

describe('a graceful stop', () => {
  it(
    'acknowledges what runs, releases what is queued, and keeps delays up to 600 s',
    inWorld(async (world) => {
      const first = await world.consume(
        (name) => (name === 'run' ? sleep(world.clock, 2000) : HandlerOutcome.retryAfter(name as string)),
        { concurrency: 1 },
      );
      await world.publish(['20s', '1h', 'run', 'q1', 'q2', 'q3']);
      await world.clock.advance(1000);
      const closed = first.app.close();
      await world.clock.advance(1000);
      await closed;
      expect([world.unacked, first.codes()]).toEqual([5, ['DELAY_CUT_SHORT']]);
      const { seen } = await world.consume(() => undefined);
      await world.clock.advance(700_000);
      expect(Object.fromEntries(seen.map(({ payload, at }) => [payload, at]))).toEqual({
        q1: 2000,
        q2: 2000,
        q3: 2000,
        '20s': 20_000,
        '1h': 601_000,
      });
    }),
  );
});

describe('what goes wrong on the way', () => {
  it(
    'retries a failed extension in time, and reports it',
    inWorld(async (world) => {
      const consumer = await world.consume(once('25s'), { ackExtension: '10s' });
      world.broker.failNext('modifyAckDeadline', Status.UNAVAILABLE, { times: 3 });
      await world.publish([1]);
      await world.clock.advance(30_000);
      expect([consumer.seen.map(({ at }) => at), consumer.codes()]).toEqual([[0, 25_000], ['EXTENSION_FAILED']]);
    }),
  );

  it(
    'lets a key go on when the service has dead-lettered its first message',
    inWorld(
      async (world) => {
        const consumer = await world.consume((name) => name === 'a' && HandlerOutcome.retryAfter('1s'));
        await world.publish(['a'], { orderingKey: 'one' });
        await world.clock.advance(5000);
        await world.publish(['b'], { orderingKey: 'one' });
        await world.clock.advance(30_000);
        expect([consumer.payloads().join(''), consumer.codes(), world.unacked]).toEqual([
          'aaaaab',
          ['ORDER_SKIPPED'],
          0,
        ]);
      },
      { ...POLICY, enableMessageOrdering: true },
    ),
  );

  it(
    'closes in bounded time with a dead letter unconfirmed, and keeps its message',
    inWorld(async (world) => {
      const consumer = await world.consume(() => HandlerOutcome.deadLetter('no'), { deadLetterTopic: 'dead' });
      world.broker.failNext('publish', Status.UNAVAILABLE, { times: Infinity });
      await world.publish([1]);
      const closed = consumer.app.close();
      await world.clock.advance(5000);
      await closed;
      expect([world.unacked, consumer.codes()]).toEqual([1, ['DEAD_LETTER_FAILED']]);
    }),
  );
});
