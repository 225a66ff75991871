import fc from 'fast-check';
import { AckQueue } from '../../../lib/mqtt/inbox/ack-queue.js';
import { Receipt } from '../../../lib/mqtt/inbox/receipt.js';
import { filterWithId, sharedFilter, subscriptionId } from '../../../lib/mqtt/subscriptions/subscription-id.js';
import { MqttDelivery } from '../../../lib/mqtt/delivery.js';
import type { InboundPacket } from '../../../lib/mqtt/link.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import { range } from './support/service.js';

const SEEDED = { seed: 20_270_102, numRuns: 200 };

function packet(fields: Partial<InboundPacket>): InboundPacket {
  return { cmd: 'publish', topic: 't', payload: Buffer.from('1'), qos: 1, dup: false, retain: false, ...fields };
}

const level = fc.constantFrom('a', 'b', '', 'é');
/** A topic, a filter that matches it, and what the filter's wildcards stand for. */
const match = fc
  .record({
    head: fc.array(fc.tuple(level, fc.boolean()), { minLength: 1, maxLength: 5 }),
    tail: fc.option(fc.array(level, { maxLength: 3 })),
  })
  .map(({ head, tail }) => ({
    topic: [...head.map(([text]) => text), ...(tail ?? [])].join('/'),
    filter: [...head.map(([text, isWild]) => (isWild ? '+' : text)), ...(tail ? ['#'] : [])].join('/'),
    params: [...head.filter(([, isWild]) => isWild).map(([text]) => text), ...(tail ? [tail.join('/')] : [])],
  }));

test('packets are acknowledged in arrival order, each once, as soon as all before them have finished', async () => {
  const steps = fc.array(fc.tuple(fc.shuffledSubarray(range(12)), fc.boolean()), { maxLength: 4 });
  await fc.assert(
    fc.asyncProperty(steps, async (rounds) => {
      const clock = new PausedClock();
      const written: number[] = [];
      const queue = new AckQueue({ acknowledge: (ids) => written.push(...ids) }, clock, () => undefined);
      const receipts = range(12).map((messageId) => new Receipt(packet({ messageId }), 0));
      for (const receipt of receipts) queue.push(receipt);
      for (const [finishing, waits] of rounds) {
        for (const id of finishing) if (!receipts[id].isFinished) receipts[id].confirm();
        if (!waits) continue;
        await clock.settle();
        const firstOpen = receipts.findIndex(({ isFinished }) => !isFinished);
        expect(written).toEqual(range(firstOpen === -1 ? 12 : firstOpen));
      }
      const unwritten = queue.close().map(({ packetId }) => packetId);
      for (const receipt of receipts) if (!receipt.isFinished) receipt.confirm();
      await clock.settle();
      expect([...written, ...unwritten]).toEqual(range(12));
    }),
    SEEDED,
  );
});

test('a receipt stands only for a duplicate with its topic and bytes, also after it has let go of them', () => {
  const bytes = fc.uint8Array({ maxLength: 2, max: 1 }).map((array) => Buffer.from(array));
  const topic = fc.constantFrom('a', 'b');
  fc.assert(
    fc.property(bytes, bytes, topic, fc.boolean(), fc.boolean(), (first, second, again, dup, shrinks) => {
      const receipt = new Receipt(packet({ topic: 'a', payload: first }), 0);
      if (shrinks) receipt.shrink();
      const isSame = dup && again === 'a' && first.equals(second);
      expect(receipt.isRedeliveredAs(packet({ topic: again, payload: second, dup }))).toBe(isSame);
    }),
    SEEDED,
  );
});

test('params are what the wildcards matched', () => {
  fc.assert(
    fc.property(match, ({ topic, filter, params }) => {
      const source = { packet: packet({ topic }), filter, attempt: 1, firstReceivedAt: 0, signal: AbortSignal.abort() };
      expect(new MqttDelivery(source).params).toEqual(params);
    }),
    SEEDED,
  );
});

test('a filter is found again from its subscription id and a topic that it matched', () => {
  fc.assert(
    fc.property(match, fc.constantFrom(undefined, 'g'), ({ topic, filter }, group) => {
      const subscription = sharedFilter(filter, group);
      expect(filterWithId(subscriptionId(subscription), topic, [undefined, 'g'])).toBe(subscription);
    }),
    SEEDED,
  );
});

test('subscription ids stay as they are, since sessions outlive versions', () => {
  expect(subscriptionId('meters/readings')).toBe(141_997_756);
});
