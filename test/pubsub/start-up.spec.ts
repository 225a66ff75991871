import { HandlerOutcome } from 'nestjs-outcomes';
import type { PubSubHandlerOptions } from 'nestjs-outcomes/pubsub';
import { Scene, SECOND, Status } from './support/scene.js';
import { ack, range } from './support/service.js';

describe('starting on Pub/Sub', () => {
  it('needs only the subscriber role', async () => {
    const scene = new Scene();
    scene.broker.denyAdmin();
    const service = await scene.start({ work: ack });
    await scene.send([1]);
    expect(service.payloads).toEqual([1]);
    expect(scene.unacked).toBe(0);
  });

  it('fails at once for a missing subscription, and names it and the fix', async () => {
    const scene = new Scene();
    await expect(scene.start({ work: ack, absent: ack })).rejects.toMatchObject({
      code: 'CONNECTION_FAILED',
      message: expect.stringMatching(/'projects\/test-project\/subscriptions\/absent'.*NOT_FOUND.*createWithTopic/),
    });
    expect(scene.clock.now()).toBe(0);
    expect(scene.broker.stats('work').streams).toBe(0);
  });

  it('names the role that is missing', async () => {
    const scene = new Scene();
    scene.broker.failNext('streamingPull', Status.PERMISSION_DENIED);
    await expect(scene.start({ work: ack })).rejects.toThrow('roles/pubsub.subscriber');
  });

  it.each([
    ['streamingPull', {}, /cannot pull from .*work' at the in-memory Pub\/Sub \(UNAVAILABLE/],
    ['streamingPull', { delay: 100 * SECOND }, /cannot pull from .*no answer in 15s/],
    ['createSubscription', {}, /work' at the in-memory Pub\/Sub \(UNAVAILABLE/],
    ['createSubscription', { delay: 100 * SECOND }, /work' at .*no answer in 15s/],
  ] as const)('gives up at connectTimeout when %s keeps failing, %j', async (call, fault, message) => {
    const scene = new Scene();
    scene.broker.failNext(call, Status.UNAVAILABLE, { times: Infinity, ...fault });
    await expect(scene.start({ work: [ack, { createWithTopic: 'jobs' }] })).rejects.toThrow(message);
    expect(scene.clock.now()).toBe(15 * SECOND);
  });

  it('rides out a short outage', async () => {
    const scene = new Scene();
    scene.broker.failNext('streamingPull', Status.UNAVAILABLE, { times: 4 });
    const service = await scene.start({ work: ack });
    expect(service.server.health().status).toBe('up');
  });

  it('fails in bounded time when the client never finds credentials', async () => {
    const scene = new Scene();
    const starting = scene.start({ work: ack }, { connectTimeout: '3s' }, () => new Promise(() => undefined));
    await expect(starting).rejects.toThrow('no project id or credentials in 3s');
  });

  it('can be closed while it waits for the service', async () => {
    const scene = new Scene();
    scene.broker.failNext('streamingPull', Status.UNAVAILABLE, { times: Infinity });
    const service = await scene.create({ work: ack });
    const failure = service.app.listen().catch((error: unknown) => error);
    await scene.advance(SECOND);
    await service.server.close();
    expect(await failure).toMatchObject({ code: 'SERVER_CLOSED' });
  });

  it('lets a late subscribe fail, and succeed when it is tried again', async () => {
    const scene = new Scene();
    const service = await scene.start({ work: ack });
    await expect(service.subscribe('late', ack)).rejects.toThrow('NOT_FOUND');
    expect(service.server.health().status).toBe('up');
    scene.broker.createSubscription({ name: 'late', topic: 'jobs' });
    await service.subscribe('late', ack);
    await scene.send([1]);
    expect(service.seen.map(({ handler }) => handler).sort()).toEqual(['late', 'work']);
  });

  it('serves 200 subscriptions, each with its own messages', async () => {
    const scene = new Scene();
    const names = range(200).map((index) => `sub-${index}`);
    const service = await scene.start(
      Object.fromEntries(names.map((name) => [name, [ack, { createWithTopic: `topic-${name}` }]])),
    );
    await Promise.all(names.map((name) => scene.send([name], { topic: `topic-${name}` })));
    expect(service.seen.filter(({ handler, payload }) => handler === payload)).toHaveLength(200);
    expect(names.filter((name) => scene.broker.stats(name).unacked > 0)).toEqual([]);
  });

  it.each<[string, PubSubHandlerOptions, RegExp]>([
    ['a/b', {}, /name with a slash.*routedIn/],
    ['work', { ackExtension: '5s' }, /ackExtension.*'10s' to '600s'/],
    ['work', { maxAttempts: 3 }, /maxAttempts.*set 'deadLetterTopic'/],
    ['work', { deadLetterTopic: 'google-dead' }, /deadLetterTopic.*'goog'/],
    ['work', { createWithTopic: 'jobs', deadLetterTopic: 'jobs' }, /letters would loop/],
    ['work', { createWithTopic: { topic: 'jobs', deadLetterPolicy: { topic: 'dead', maxAttempts: 4 } } }, /5 to 100/],
  ])('refuses %s with %j before any call', async (pattern, options, message) => {
    const scene = new Scene();
    await expect(scene.start({ [pattern]: [ack, options] })).rejects.toThrow(message);
    expect([...scene.calls('streamingPull'), ...scene.calls('createSubscription')]).toEqual([]);
  });
});

describe('createWithTopic', () => {
  it('creates the topic and a subscription with ordering, a filter and a dead-letter policy', async () => {
    const scene = new Scene();
    const filter = 'attributes.kind = "refund"';
    const createWithTopic = { topic: 'money', ordering: true, filter, deadLetterPolicy: { topic: 'dead' } };
    const service = await scene.start({ refunds: [() => HandlerOutcome.retryAfter('1s'), { createWithTopic }] });
    await scene.send(['payment'], { topic: 'money', attributes: { kind: 'payment' } });
    await scene.send(['refund'], { topic: 'money', attributes: { kind: 'refund' } });
    await scene.advance(60 * SECOND);

    expect(scene.broker.definitionOf('refunds')).toMatchObject({ enableMessageOrdering: true, filter });
    expect(service.payloads).toEqual(Array(5).fill('refund'));
    expect(scene.broker.stats('dead-kept').unacked).toBe(1);
    expect(scene.broker.definitionOf('dead-kept').expirationPolicy).toEqual({});
  });

  it("consumes another project's subscription, named in the module's handlers", async () => {
    const subscription = 'projects/other/subscriptions/theirs';
    const scene = new Scene({ name: subscription });
    const service = await scene.start({ logical: ack }, { handlers: { logical: { subscription } } });
    await scene.send([1]);
    expect(service.seen.map(({ delivery }) => delivery.subscription)).toEqual([subscription]);
  });

  it('lets two replicas create the same things at once', async () => {
    const scene = new Scene();
    const options = { createWithTopic: 'new-topic', deadLetterTopic: 'dead' };
    const replicas = [await scene.create({ fresh: ack }, options), await scene.create({ fresh: ack }, options)];
    await Promise.all(replicas.map(({ app }) => app.listen()));
    expect(scene.broker.stats('fresh').streams).toBe(2);
  });

  it.each(['createTopic', 'createSubscription'] as const)(
    'gives a new dead-letter topic its subscription when the answer to %s is lost',
    async (call) => {
      const scene = new Scene();
      scene.broker.failNext(call, Status.UNAVAILABLE, { takesEffect: call === 'createTopic' });
      await scene.start({ work: [ack, { createWithTopic: 'jobs', deadLetterTopic: 'dead' }] });
      expect(scene.broker.hasSubscription('dead-kept')).toBe(true);
    },
  );

  it('fails for a filter that the service refuses', async () => {
    const createWithTopic = { topic: 'jobs', filter: 'kind = refund' };
    await expect(new Scene().start({ fresh: [ack, { createWithTopic }] })).rejects.toThrow(/INVALID_ARGUMENT.*filter/);
  });
});
