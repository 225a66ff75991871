import type { INestMicroservice, Type } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import type { OutcomesError } from 'nestjs-outcomes';
import {
  type PubSubDelivery,
  type PubSubHandlerOptions,
  PubSubModule,
  type PubSubOptions,
  PubSubServer,
} from 'nestjs-outcomes/pubsub';
import type { Pattern } from '../../../lib/core/pattern.js';
import { RUNTIME, type Runtime, systemRuntime } from '../../../lib/core/runtime.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import {
  type Call,
  MemoryPubSub,
  type MemorySubscriptionDefinition,
  type PublishedMessage,
} from '../../../lib/testing/pubsub/memory-pubsub.js';

export type Handle = (payload: unknown, delivery: PubSubDelivery) => unknown;
export type HandlerSpec = [pattern: Pattern, handle: Handle, options?: PubSubHandlerOptions];

export interface Seen {
  readonly payload: unknown;
  readonly delivery: PubSubDelivery;
  readonly at: number;
}

export interface Consumer {
  readonly app: INestMicroservice;
  readonly server: PubSubServer;
  readonly seen: Seen[];
  readonly errors: OutcomesError[];
  codes(): string[];
  payloads(): unknown[];
}

export async function startConsumer(
  handlers: HandlerSpec[],
  options: PubSubOptions = {},
  runtime: Runtime = systemRuntime,
  controllers: Type[] = [],
): Promise<Consumer> {
  const module = await Test.createTestingModule({ imports: [PubSubModule.forRoot(options)], controllers })
    .overrideProvider(RUNTIME)
    .useValue(runtime)
    .compile();
  const server = module.get(PubSubServer);
  const app = module.createNestMicroservice({ strategy: server, logger: false });
  const seen: Seen[] = [];
  const errors: OutcomesError[] = [];
  server.on('error', (error) => errors.push(error));
  for (const [pattern, handle, own] of handlers) {
    const record: Handle = (payload, delivery) => {
      seen.push({ payload, delivery, at: runtime.clock.now() });
      return handle(payload, delivery);
    };
    await server.subscribe(pattern, record, own);
  }
  await app.listen();
  const codes = (): string[] => [...new Set(errors.map(({ code }) => code))];
  return { app, server, seen, errors, codes, payloads: () => seen.map(({ payload }) => payload) };
}

/** A broker in memory on a clock that starts at 0, with the subscription `work` on the topic `jobs`. */
export class World {
  readonly clock = new PausedClock(0);
  readonly broker = new MemoryPubSub(this.clock);
  readonly calls: Call[] = [];
  readonly letters: PublishedMessage[] = [];
  private readonly consumers: Consumer[] = [];

  constructor(definition: Partial<MemorySubscriptionDefinition> = {}) {
    this.broker.createSubscription({ name: 'work', topic: 'jobs', ...definition });
    if (!this.broker.hasTopic('dead')) this.broker.createTopic('dead');
    this.broker.onCall((call) => this.calls.push(call));
    this.broker.onPublish((message) => message.topic.endsWith('/dead') && this.letters.push(message));
  }

  get unacked(): number {
    return this.broker.stats('work').unacked;
  }

  count(name: Call['name']): number {
    return this.calls.filter((call) => call.name === name).length;
  }

  consume(handle: Handle, options?: PubSubHandlerOptions): Promise<Consumer> {
    return this.start([['work', handle, options]]);
  }

  async start(handlers: HandlerSpec[], options?: PubSubOptions, controllers?: Type[]): Promise<Consumer> {
    const runtime = { clock: this.clock, connectors: { mqtt: undefined, pubsub: this.broker.connector } };
    const consumer = await startConsumer(handlers, options, runtime, controllers);
    this.consumers.push(consumer);
    await this.clock.settle();
    return consumer;
  }

  async publish(
    payloads: unknown[],
    extras: { orderingKey?: string; attributes?: Record<string, string> } = {},
  ): Promise<void> {
    for (const payload of payloads) {
      const data = Buffer.isBuffer(payload) ? payload : Buffer.from(JSON.stringify(payload));
      this.broker.publish('jobs', { data, ...extras });
    }
    await this.clock.settle();
  }

  async close(): Promise<void> {
    const closed = Promise.all(this.consumers.map(({ app }) => app.close()));
    await this.clock.advance(40_000);
    await closed;
  }
}

/** A test in a world of its own. */
export function inWorld(
  test: (world: World) => Promise<void>,
  definition?: Partial<MemorySubscriptionDefinition>,
): () => Promise<void> {
  return async () => {
    const world = new World(definition);
    try {
      await test(world);
    } finally {
      await world.close();
    }
  };
}

export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);
