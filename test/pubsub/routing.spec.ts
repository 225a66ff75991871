import { HandlerOutcome, InvalidMessageError } from 'nestjs-outcomes';
import type { PubSubHandlerOptions } from 'nestjs-outcomes/pubsub';
import { MINUTE, Scene, SECOND } from './support/scene.js';
import { ack, retryOnce } from './support/service.js';

const routed = { routedIn: 'work' };

describe('routes on one subscription', () => {
  it('are read from the routeBy attribute, with the keys of an object pattern in any order', async () => {
    const scene = new Scene();
    const service = await scene.create({ plain: ack }, { ...routed, routeBy: 'type' });
    const payloads: unknown[] = [];
    await service.server.subscribe({ role: 'a', cmd: 'b' }, (payload) => payloads.push(payload));
    await service.app.listen();
    await scene.send([1], { attributes: { type: '{ "role": "a", "cmd": "b" }', pattern: 'plain' } });
    await service.publisher.publish('jobs', 2, { route: { cmd: 'b', role: 'a' } });
    await scene.send([3], { attributes: { type: 'plain' } });
    expect([payloads, service.payloads, scene.unacked]).toEqual([[1, 2], [3], 0]);
  });

  it.each([
    ['drop', HandlerOutcome.drop('unknown'), { unacked: 0, letters: 0, reports: 1 }],
    ['dead letter', HandlerOutcome.deadLetter('unknown'), { unacked: 0, letters: 1, reports: 1 }],
    ['retry', HandlerOutcome.retryAfter('1m'), { unacked: 1, letters: 0, reports: 2 }],
  ])('give an unknown pattern the %s that onInvalid chooses, and report it', async (_, outcome, expected) => {
    const scene = new Scene();
    scene.broker.createTopic('dead');
    const service = await scene.start({ known: ack }, { ...routed, deadLetterTopic: 'dead', onInvalid: () => outcome });
    await scene.send([{ pattern: 'unknown', data: 1 }]);
    await scene.advance(MINUTE);
    expect({ unacked: scene.unacked, letters: service.letters.length, reports: service.errors.length }).toEqual(
      expected,
    );
    expect(service.errors[0].cause).toEqual(new InvalidMessageError("no handler has the route 'unknown'"));
    expect(service.seen).toEqual([]);
  });

  it('keep a message with no route until a handler for it is added', async () => {
    const scene = new Scene();
    const service = await scene.start({ known: ack }, routed);
    await scene.send([{ pattern: 'late', data: 1 }]);
    await service.subscribe('late', ack);
    await scene.advance(10 * MINUTE);
    expect([service.payloads, scene.unacked]).toEqual([[1], 0]);
    expect(scene.calls('streamingPull')).toHaveLength(1);
  });

  it("keep an ordering key's order across handlers", async () => {
    const scene = new Scene({ enableMessageOrdering: true });
    const service = await scene.start({ opened: retryOnce('5s'), closed: ack }, routed);
    const events = ['opened', 'closed'].map((pattern) => ({ pattern, data: pattern }));
    await scene.send(events, { orderingKey: 'ticket-1' });
    await scene.advance(5 * SECOND);
    expect(service.payloads).toEqual(['opened', 'opened', 'closed']);
  });

  it('leave out a handler with routedIn: false', async () => {
    const scene = new Scene();
    scene.broker.createSubscription({ name: 'audit', topic: 'jobs' });
    const service = await scene.start({ known: ack, audit: [ack, { routedIn: false }] }, routed);
    await scene.send([{ pattern: 'known', data: 1 }]);
    expect(Object.fromEntries(service.seen.map(({ handler, payload }) => [handler, payload]))).toEqual({
      known: 1,
      audit: { pattern: 'known', data: 1 },
    });
  });

  it.each<PubSubHandlerOptions>([{ routeBy: 'type' }, { maxOutstanding: 5 }, { createWithTopic: 'other' }])(
    'must agree on %j',
    async (options) => {
      const starting = new Scene().start({ one: ack, two: [ack, options] }, { ...routed, createWithTopic: 'jobs' });
      await expect(starting).rejects.toThrow(`with 'one', but option '${Object.keys(options)[0]}' differs`);
    },
  );
});
