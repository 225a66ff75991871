import { Controller } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import fc from 'fast-check';
import { PubSubEvent, type PubSubOptions, PubSubPublisher, type PubSubPublishOptions } from 'nestjs-outcomes/pubsub';
import { lastValueFrom } from 'rxjs';
import { MINUTE, Scene, SECOND, Status } from '../support/scene.js';
import { range } from '../support/service.js';

const TRANSIENT = [
  'CANCELLED',
  'UNKNOWN',
  'DEADLINE_EXCEEDED',
  'RESOURCE_EXHAUSTED',
  'ABORTED',
  'INTERNAL',
  'UNAVAILABLE',
];
const FAILURES = Object.entries(Status).filter(([name]) => name !== 'OK');

async function publishing(options?: PubSubOptions) {
  const scene = new Scene();
  const service = await scene.create({}, options);
  const bodies = (): string[] => scene.published.map(({ data }) => data.toString());
  /** Gives the error's code, or 'confirmed'. */
  const send = (data: unknown, publishOptions?: PubSubPublishOptions): Promise<string> =>
    service.publisher.publish('jobs', data, publishOptions).then(
      () => 'confirmed',
      ({ code }) => code,
    );
  return { scene, service, publisher: service.publisher, bodies, send };
}

function attributes(count: number): Record<string, string> {
  return Object.fromEntries(range(count).map((index) => [`key-${index}`, 'value']));
}

describe('PubSubPublisher', () => {
  it('sends the bare payload, headers and ordering key with no server, and gives the message id', async () => {
    const { scene, publisher } = await publishing();
    const id = await publisher.publish('jobs', { id: 1 }, { headers: { tenant: 'é' }, orderingKey: 'k' });
    expect(scene.published).toMatchObject([
      { messageId: id, data: Buffer.from('{"id":1}'), attributes: { tenant: 'é' }, orderingKey: 'k' },
    ]);
    expect(await lastValueFrom(publisher.emit('jobs', 'ON'))).toBe(scene.published[1].messageId);
    expect(scene.calls('streamingPull')).toEqual([]);
  });

  it("publishes to another project's topic", async () => {
    const { scene, publisher } = await publishing();
    scene.broker.createTopic('projects/other/topics/jobs');
    await publisher.publish('projects/other/topics/jobs', 1);
    await publisher.publish('jobs', 2);
    expect(scene.published.map(({ topic }) => topic.split('/')[1])).toEqual(['other', 'test-project']);
  });

  it('names a route under routeBy', async () => {
    const { scene, send } = await publishing({ routeBy: 'type' });
    await send(1, { route: { b: 1, a: 2 }, headers: { tenant: 'a' } });
    expect(scene.published[0].attributes).toEqual({ type: '{"a":2,"b":1}', tenant: 'a' });
  });

  it('batches within 1,000 messages a request, and gives each its own id', async () => {
    const { scene, publisher } = await publishing();
    const ids = await Promise.all(range(2500).map((index) => publisher.publish('jobs', index)));
    expect(scene.calls('publish').map(({ messages }) => messages)).toEqual([1000, 1000, 500]);
    expect(ids).toEqual(scene.published.map(({ messageId }) => messageId));
  });

  it('keeps requests within 10 MB, and takes a message that is nearly that large', async () => {
    const { send } = await publishing();
    const sizes = [10, 9_999_000, 900_000, 9_500_000, ...Array<number>(12).fill(900_000)];
    expect(new Set(await Promise.all(sizes.map((size) => send(Buffer.alloc(size)))))).toEqual(new Set(['confirmed']));
  });

  it('takes a message at every limit on attributes and keys', async () => {
    const { send } = await publishing();
    const headers = { ...attributes(99), ['k'.repeat(256)]: 'é'.repeat(512) };
    expect(await send('', { headers, orderingKey: 'k'.repeat(1024) })).toBe('confirmed');
  });

  it.each<[string, unknown, object, string?]>([
    ['101 attributes', 1, { headers: attributes(101) }],
    ['key over 256 bytes', 1, { headers: { ['é'.repeat(129)]: 'v' } }],
    ['value over 1024 bytes', 1, { headers: { key: 'é'.repeat(513) } }],
    ['empty key', 1, { headers: { '': 'v' } }],
    ["starts with 'goog'", 1, { headers: { google: 'v' } }],
    ['must be one string', 1, { headers: { count: 1 } }],
    ['ordering key is over 1024', 1, { orderingKey: 'k'.repeat(1025) }],
    ['ordering key must be a string', 1, { orderingKey: 7 }],
    ['needs a body or at least one attribute', undefined, {}],
    ['allows 10000000', Buffer.alloc(10_000_001), {}],
    ["unknown option 'attributes'", 1, { attributes: {} }],
    ['name with a slash', 1, {}, 'meters/readings'],
  ])('refuses one message and sends its neighbour: %s', async (reason, data, options, topic = 'jobs') => {
    const { publisher, send, bodies } = await publishing();
    // Before and after the client is made.
    for (const neighbour of ['first', 'second']) {
      const sent = send(neighbour);
      await expect(publisher.publish(topic, data, options)).rejects.toMatchObject({
        code: 'PUBLISH_INVALID',
        message: expect.stringContaining(reason),
      });
      await sent;
    }
    expect(bodies()).toEqual(['first', 'second']);
  });

  it.each(FAILURES)('retries %s only if it is transient', async (name, code) => {
    const { scene, send } = await publishing();
    scene.broker.failNext('publish', code);
    expect(await scene.finish(send(1))).toBe(TRANSIENT.includes(name) ? 'confirmed' : 'PUBLISH_FAILED');
  });

  it('names a missing topic and the fix, and not the payload', async () => {
    const { publisher } = await publishing();
    const { message } = await publisher.publish('absent', 'secret').catch((error) => error);
    expect(message).toMatch(/topics\/absent.*NOT_FOUND.*Create the topic/);
    expect(message).not.toContain('secret');
  });

  it('fails at publishTimeout with the last cause, without a storm of calls', async () => {
    const { scene, publisher } = await publishing();
    scene.broker.failNext('publish', Status.UNAVAILABLE, { times: Infinity });
    await expect(scene.finish(publisher.publish('jobs', 1))).rejects.toThrow(/did not confirm.*UNAVAILABLE/);
    expect(scene.clock.now()).toBe(MINUTE);
    expect(scene.calls('publish').length).toBeLessThan(25);
  });

  it.each([{ maxQueuedPublishes: 3 }, { maxQueuedPublishBytes: 12 }])(
    'bounds its queue by %j while the service is away, and sends it afterwards',
    async (options) => {
      const { scene, send, bodies } = await publishing(options);
      const lift = scene.broker.failNext('publish', Status.UNAVAILABLE, { times: Infinity });
      const queued = ['aaaa', 'bbbb', 'cccc'].map((body) => send(body));
      await scene.advance(10 * SECOND);
      expect(await send('dddd')).toBe('PUBLISH_QUEUE_FULL');
      lift();
      await scene.finish(Promise.all(queued));
      await send('eeee');
      expect(bodies()).toEqual(['aaaa', 'bbbb', 'cccc', 'eeee']);
    },
  );

  it('makes its client again after a failure', async () => {
    const scene = new Scene();
    let tries = 0;
    const { publisher } = await scene.create({}, {}, (options) =>
      ++tries === 1 ? Promise.reject(new Error('no credentials')) : scene.broker.connector(options),
    );
    await expect(publisher.publish('jobs', 1)).rejects.toThrow('no credentials');
    await publisher.publish('jobs', 2);
    expect(scene.published).toHaveLength(1);
  });

  it('fails each publish at publishTimeout while its client finds no credentials', async () => {
    const scene = new Scene();
    const { publisher } = await scene.create({}, {}, () => new Promise(() => undefined));
    for (const time of [MINUTE, 2 * MINUTE]) {
      await expect(scene.finish(publisher.publish('jobs', 1))).rejects.toThrow('no project id or credentials');
      expect(scene.clock.now()).toBe(time);
    }
  });

  it('lets a handler wait for its own publish', async () => {
    @Controller()
    class Relay {
      constructor(private readonly publisher: PubSubPublisher) {}

      @PubSubEvent('work', { concurrency: 1, maxOutstanding: 1 })
      async relay(@Payload() count: number): Promise<void> {
        if (count < 5) await this.publisher.publish('jobs', count + 1);
      }
    }
    const scene = new Scene();
    await scene.start(Relay);
    await scene.send([1]);
    expect(scene.published.map(({ data }) => Number(data))).toEqual([1, 2, 3, 4, 5]);
    expect(scene.unacked).toBe(0);
  });
});

describe('publishing with an ordering key', () => {
  it('fails what waits behind a failure, lets other keys pass, and then resumes by itself', async () => {
    const { scene, send, bodies } = await publishing();
    scene.broker.failNext('publish', Status.PERMISSION_DENIED, { delay: SECOND });
    const first = send('a1', { orderingKey: 'a' });
    await scene.clock.settle();
    const second = send('a2', { orderingKey: 'a' });
    await send('b1', { orderingKey: 'b' });
    expect(await scene.finish(Promise.all([first, second]))).toEqual(['PUBLISH_FAILED', 'PUBLISH_FAILED']);
    await send('a3', { orderingKey: 'a' });
    expect(bodies()).toEqual(['b1', 'a3']);
  });

  it('keeps each key in order, and confirms only what arrived, through any run of faults', async () => {
    const step = fc.record({
      key: fc.constantFrom('a', 'b', 'c'),
      fault: fc.constantFrom(undefined, undefined, Status.UNAVAILABLE, Status.PERMISSION_DENIED),
      delay: fc.constantFrom(0, 300, 5000),
      wait: fc.constantFrom(0, 0, 50, 1500),
    });
    const property = fc.asyncProperty(fc.array(step, { minLength: 5, maxLength: 30 }), async (steps) => {
      const { scene, send, bodies } = await publishing({ publishTimeout: '4s' });
      const sent: Promise<string>[] = [];
      for (const [index, { key, fault, delay, wait }] of steps.entries()) {
        if (fault) scene.broker.failNext('publish', fault, { delay });
        sent.push(send(index, { orderingKey: key }));
        if (wait > 0) await scene.advance(wait);
      }
      const results = await scene.finish(Promise.all(sent));
      const byKey = (indexes: number[]): number[] =>
        indexes.toSorted((a, b) => steps[a].key.localeCompare(steps[b].key));
      const confirmed = range(steps.length).filter((index) => results[index] === 'confirmed');
      expect(byKey(bodies().map(Number))).toEqual(byKey(confirmed));
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
  });
});

describe('closing the publisher', () => {
  it('flushes what is queued, and refuses more', async () => {
    const { scene, service, publisher, send } = await publishing();
    scene.broker.failNext('publish', Status.UNAVAILABLE, { times: 3 });
    for (const index of range(10)) publisher.emit('jobs', index);
    await scene.finish(service.close());
    expect(scene.published).toHaveLength(10);
    expect(await send(1)).toBe('PUBLISHER_CLOSED');
  });

  it('fails what is unconfirmed at shutdownTimeout', async () => {
    const { scene, service, send } = await publishing({ shutdownTimeout: '2s' });
    scene.broker.failNext('publish', Status.UNAVAILABLE, { times: Infinity });
    const sent = send(1);
    await scene.finish(service.close());
    expect([await sent, scene.clock.now()]).toEqual(['PUBLISH_FAILED', 2 * SECOND]);
  });

  it('ends in bounded time while its client still looks for credentials', async () => {
    const scene = new Scene();
    const service = await scene.create({}, { shutdownTimeout: '2s' }, () => new Promise(() => undefined));
    const failure = service.publisher.publish('jobs', 1).catch((error: unknown) => error);
    await scene.finish(service.close());
    expect(await failure).toMatchObject({ code: 'PUBLISH_FAILED' });
  });
});
