import { Controller } from '@nestjs/common';
import { Ctx, EventPattern, Payload } from '@nestjs/microservices';
import { DEAD_LETTER_HEADERS, HandlerOutcome } from 'nestjs-outcomes';
import { PubSubDelivery } from 'nestjs-outcomes/pubsub';
import { Scene, SECOND } from '../pubsub/support/scene.js';

// Every body and attribute here was recorded from nestjs-google-pubsub-microservice 10.1.0 on Nest 10.4.22, or was
// consumed by its server. It does not run on the Nest that these tests use.

const ORDER = { id: 7, note: 'café' };
const EVENTS = [
  {
    pattern: 'order.created',
    envelope: '{"pattern":"order.created","data":{"id":7,"note":"café"}}',
    attribute: 'order.created',
  },
  {
    pattern: { role: 'billing', cmd: 'charge' },
    envelope: String.raw`{"pattern":"{\"cmd\":\"charge\",\"role\":\"billing\"}","data":{"id":7,"note":"café"}}`,
    attribute: '{"cmd":"charge","role":"billing"}',
  },
  {
    pattern: { v: 2, scope: { z: 'é', a: 1 } },
    envelope: String.raw`{"pattern":"{\"scope\":{\"a\":1,\"z\":\"é\"},\"v\":2}","data":{"id":7,"note":"café"}}`,
    attribute: '{"scope":{"a":1,"z":"é"},"v":2}',
  },
  { pattern: 42, envelope: '{"pattern":"42","data":{"id":7,"note":"café"}}', attribute: '42' },
].map((event, index) => ({ ...event, index }));
const BARE = '{"id":7,"note":"café"}';
const REQUEST = '{"pattern":"order.created","data":{"id":8},"id":"fe90cfcc1ce5cb817931e"}';

let received: [handler: number, payload: unknown][];
beforeEach(() => (received = []));

@Controller()
class Handlers {
  @EventPattern<string>('order.created')
  created(@Payload() payload: unknown, @Ctx() { attempt, headers }: PubSubDelivery): HandlerOutcome {
    received.push([0, payload]);
    return headers.slow && attempt === 1 ? HandlerOutcome.retryAfter('5s') : HandlerOutcome.ack();
  }

  @EventPattern<object>(EVENTS[1].pattern as object)
  charge(@Payload() payload: unknown): void {
    received.push([1, payload]);
  }

  @EventPattern<object>(EVENTS[2].pattern as object)
  nested(@Payload() payload: unknown): void {
    received.push([2, payload]);
  }

  @EventPattern<number>(42)
  numbered(@Payload() payload: unknown): void {
    received.push([3, payload]);
  }
}

async function consuming(): Promise<Scene> {
  const scene = new Scene();
  await scene.start(Handlers, { routedIn: 'work', createWithTopic: 'jobs', deadLetterTopic: 'dead' });
  return scene;
}

describe("what nestjs-google-pubsub-microservice's client sends", () => {
  it.each(EVENTS)('reaches the handler of $attribute in both modes', async ({ index, envelope, attribute }) => {
    const scene = await consuming();
    await scene.send([Buffer.from(envelope)]);
    await scene.send([Buffer.from(BARE)], { attributes: { pattern: attribute } });
    expect(received).toEqual([
      [index, ORDER],
      [index, ORDER],
    ]);
    expect(scene.unacked).toBe(0);
  });

  it.each([
    ['{"pattern":"order.created","data":"text"}', 'text'],
    ['{"pattern":"order.created","data":0}', 0],
    ['{"pattern":"order.created","data":false}', false],
    ['{"pattern":"order.created","data":[1,2]}', [1, 2]],
    ['{"pattern":"order.created","data":{"type":"Buffer","data":[255,0]}}', { type: 'Buffer', data: [255, 0] }],
    ['{"pattern":"order.created","data":{"pattern":"order.created","data":1}}', { pattern: 'order.created', data: 1 }],
  ])('is unwrapped once from %s', async (body, payload) => {
    await (await consuming()).send([Buffer.from(body)]);
    expect(received).toEqual([[0, payload]]);
  });

  it.each([
    ['{"pattern":"x","data":1}', { pattern: 'x', data: 1 }],
    // What it sends for text, a number or a boolean.
    ['', undefined],
  ])('arrives as it is in attribute mode: "%s"', async (body, payload) => {
    await (await consuming()).send([Buffer.from(body)], { attributes: { pattern: 'order.created' } });
    expect(received).toEqual([[0, payload]]);
  });

  it('keeps its route on a retry', async () => {
    const scene = await consuming();
    await scene.send([Buffer.from(EVENTS[0].envelope)], { attributes: { slow: 'yes' } });
    await scene.advance(5 * SECOND);
    expect(received).toEqual([
      [0, ORDER],
      [0, ORDER],
    ]);
  });

  it('is a dead letter where it is a request', async () => {
    const scene = await consuming();
    await scene.send([Buffer.from(REQUEST)], { attributes: { replyTo: 'replies' } });
    expect(received).toEqual([]);
    expect(scene.on('dead').map(({ attributes }) => attributes[DEAD_LETTER_HEADERS.reason])).toEqual([
      expect.stringContaining('names no route'),
    ]);
  });

  it("leaves out requests of both modes under the migration guide's filter", async () => {
    const scene = new Scene();
    const createWithTopic = { topic: 'jobs', filter: 'NOT attributes:replyTo' };
    const service = await scene.start(Handlers, { routedIn: 'events', createWithTopic });
    await scene.send([Buffer.from(REQUEST)], { attributes: { replyTo: 'replies' } });
    await scene.send([{ id: 8 }], {
      attributes: { replyTo: 'replies', pattern: 'order.created', id: 'e90cfcc1ce5cb817931e6' },
    });
    await scene.send([Buffer.from(EVENTS[0].envelope)]);
    expect(received).toEqual([[0, ORDER]]);
    expect(service.errors).toEqual([]);
  });
});

describe("what we publish for nestjs-google-pubsub-microservice's server", () => {
  it.each(EVENTS)('is what its own client sends for $attribute', async ({ pattern, envelope, attribute }) => {
    const scene = new Scene();
    for (const codec of ['nest', 'json'] as const) {
      const { publisher } = await scene.create({}, { codec });
      await publisher.publish('jobs', ORDER, { route: pattern });
    }
    expect(scene.published.map(({ data, attributes }) => [data.toString(), attributes])).toEqual([
      [envelope, {}],
      [BARE, { pattern: attribute }],
    ]);
  });
});
