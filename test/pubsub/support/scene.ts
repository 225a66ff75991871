import type { PubSubOptions } from 'nestjs-outcomes/pubsub';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import {
  type Call,
  type CallName,
  MemoryPubSub,
  type MemorySubscriptionDefinition,
  type PublishedMessage,
} from '../../../lib/testing/pubsub/memory-pubsub.js';
import { type Handlers, Service } from './service.js';

export { Status } from '../../../lib/pubsub/client/status.js';

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;

const scenes: Scene[] = [];
afterEach(() => Promise.all(scenes.splice(0).map((scene) => scene.close())));

export interface Extras {
  readonly attributes?: Record<string, string>;
  readonly orderingKey?: string;
  readonly topic?: string;
}

/** An in-memory Pub/Sub on a paused clock that starts at 0, with the subscription `work` on the topic `jobs`. */
export class Scene {
  readonly clock = new PausedClock(0);
  readonly broker = new MemoryPubSub(this.clock);
  readonly published: PublishedMessage[] = [];
  private readonly allCalls: (Call & { at: number })[] = [];
  private readonly services: Service[] = [];

  constructor(work: Partial<MemorySubscriptionDefinition> = {}) {
    this.broker.createSubscription({ name: 'work', topic: 'jobs', ...work });
    this.broker.onCall((call) => this.allCalls.push({ ...call, at: this.clock.now() }));
    this.broker.onPublish((message) => this.published.push(message));
    scenes.push(this);
  }

  get unacked(): number {
    return this.broker.stats('work').unacked;
  }

  calls(name: CallName): (Call & { at: number })[] {
    return this.allCalls.filter((call) => call.name === name);
  }

  on(topic: string): PublishedMessage[] {
    return this.published.filter((message) => message.topic.endsWith(`/${topic}`));
  }

  async create(handlers: Handlers, options?: PubSubOptions, pubsub = this.broker.connector): Promise<Service> {
    const runtime = { clock: this.clock, connectors: { pubsub, mqtt: undefined } };
    const service = await Service.create(handlers, options, runtime);
    this.services.push(service);
    return service;
  }

  async start(...args: Parameters<Scene['create']>): Promise<Service> {
    const service = await this.create(...args);
    await this.finish(service.app.listen());
    await this.clock.settle();
    return service;
  }

  /** Publishes each payload as JSON, or as it is if it is bytes, and waits for all that needs no time. */
  send(payloads: unknown[], { topic = 'jobs', ...extras }: Extras = {}): Promise<void> {
    for (const payload of payloads) {
      const data = Buffer.isBuffer(payload) ? payload : Buffer.from(JSON.stringify(payload));
      this.broker.publish(topic, { data, ...extras });
    }
    return this.clock.settle();
  }

  advance(ms: number): Promise<void> {
    return this.clock.advance(ms);
  }

  /** Moves the clock only as far as `work` needs, and for at most an hour. */
  async finish<Result>(work: Promise<Result>): Promise<Result> {
    let isDone = false;
    const done = (): boolean => (isDone = true);
    work.then(done, done);
    const limit = this.clock.now() + HOUR;
    do await this.clock.settle();
    while (!isDone && this.clock.fireNext(limit));
    return work;
  }

  async close(): Promise<void> {
    await this.finish(Promise.all(this.services.map((service) => service.close())));
    this.broker.close();
  }
}
