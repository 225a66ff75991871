import type { Clock } from '../core/clock.js';
import { CODECS, encodeBody } from '../core/codec.js';
import { type Pattern, patternText } from '../core/pattern.js';
import { topicPath } from '../pubsub/client/names.js';
import { Status } from '../pubsub/client/status.js';
import { definitionOf, type SubscriptionSetup } from '../pubsub/subscription-setup.js';
import { type MemoryProcess, MemoryPubSub, type PublishedMessage } from './pubsub/memory-pubsub.js';
import { readablePayload } from './records.js';
import type { AfterPublish, TestPubSub } from './test-brokers.js';

export interface PubSubResources {
  readonly subscriptions: Readonly<Record<string, SubscriptionSetup>>;
  readonly topics: readonly string[];
}

/** A test's side of the in-memory Pub/Sub. Short names are in the project that the app first connects to. */
export class PubSubBroker implements TestPubSub {
  private readonly broker: MemoryPubSub;
  private readonly log: PublishedMessage[] = [];
  private projectId: string | undefined;

  constructor(
    clock: Clock,
    private readonly resources: PubSubResources,
    private readonly afterPublish: AfterPublish,
  ) {
    this.broker = new MemoryPubSub(clock);
    this.broker.onPublish((message) => this.log.push(message));
  }

  newProcess(): MemoryProcess {
    const process = this.broker.newProcess();
    return {
      sever: () => process.sever(),
      connector: async (options) => {
        const api = await process.connector(options);
        this.settleIn(api.projectId);
        return api;
      },
    };
  }

  async publish(topic: Pattern, data: unknown, options: Parameters<TestPubSub['publish']>[2] = {}): Promise<void> {
    const projectId = this.settleIn(this.broker.projectId);
    const { headers: attributes, orderingKey } = options;
    const message = { data: encodeBody(CODECS.json, data, topic), attributes, orderingKey };
    this.broker.publish(topicPath(projectId, patternText(topic)), message);
    await this.afterPublish(options);
  }

  published(topic: string): ReturnType<TestPubSub['published']> {
    const path = topicPath(this.projectId ?? this.broker.projectId, topic);
    return this.log
      .filter((message) => message.topic === path)
      .map(({ data, attributes, orderingKey }) => ({
        topic,
        payload: readablePayload(data),
        headers: { ...attributes },
        ...(orderingKey && { orderingKey }),
      }));
  }

  failNextPublish(topic?: string): void {
    this.broker.failNext('publish', Status.PERMISSION_DENIED, { resource: topic });
  }

  dropConnections(): void {
    // The service ends healthy streams as a routine, which the app mends at once; an outage refuses the next one too.
    this.broker.failNext('streamingPull', Status.UNAVAILABLE);
    this.broker.endStreams();
  }

  duplicateNext(): void {
    this.broker.duplicateNext();
  }

  /** The first project to be named gets the test's resources. */
  private settleIn(projectId: string): string {
    if (this.projectId !== undefined) return this.projectId;
    this.projectId = projectId;
    for (const [name, setup] of Object.entries(this.resources.subscriptions)) {
      this.broker.createSubscription(definitionOf(projectId, name, setup));
    }
    for (const topic of this.resources.topics.map((name) => topicPath(projectId, name))) {
      if (!this.broker.hasTopic(topic)) this.broker.createTopic(topic);
    }
    return projectId;
  }
}
