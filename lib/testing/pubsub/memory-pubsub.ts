import { type Clock, ClockScope } from '../../core/clock.js';
import type { OutgoingMessage, PubSubConnector } from '../../pubsub/api.js';
import { subscriptionPath, topicPath } from '../../pubsub/client/names.js';
import { apiError, Status } from '../../pubsub/client/status.js';
import { type FaultOptions, isNamed } from './faults.js';
import { MemoryApi } from './memory-api.js';
import type { MemorySubscription } from './memory-subscription.js';
import type { Call, CallName, MemorySubscriptionDefinition, PublishedMessage, SubscriptionStats } from './model.js';
import { Service } from './service.js';

export type { Call, CallName, FaultOptions, MemorySubscriptionDefinition, PublishedMessage, SubscriptionStats };

/** All the connections of one process. */
export interface MemoryProcess {
  readonly connector: PubSubConnector;
  /**
   * As if the process had died: its streams go quiet, its acks and extensions vanish, and its other calls fail.
   * Its leases run out in their own time.
   */
  sever(): void;
}

/**
 * Google Pub/Sub in memory, on a given clock. Its methods act at once, throw the service's errors, and meet no
 * injected fault. A short name is in `projectId`; where a fault takes one, it matches in every project.
 */
export class MemoryPubSub {
  /** Connects in the project that the client's options name, or else in `projectId`. */
  readonly connector: PubSubConnector = this.newProcess().connector;
  /** @internal */
  readonly service: Service;
  private readonly clock: ClockScope;

  constructor(
    clock: Clock,
    readonly projectId: string = 'test-project',
  ) {
    this.clock = new ClockScope(clock);
    this.service = new Service(this.clock);
  }

  /** A connector whose connections can be severed together. */
  newProcess(): MemoryProcess {
    const owner = { isSevered: false, apis: new Set<MemoryApi>() };
    return {
      connector: ({ projectId }) =>
        Promise.resolve(new MemoryApi((projectId as string | undefined) ?? this.projectId, this.service, owner)),
      sever: () => {
        owner.isSevered = true;
        for (const api of owner.apis) void api.close();
      },
    };
  }

  hasTopic(topic: string): boolean {
    return this.service.topics.has(this.topicPath(topic));
  }

  createTopic(topic: string): void {
    this.service.createTopic(this.topicPath(topic));
  }

  deleteTopic(topic: string): void {
    this.service.deleteTopic(this.topicPath(topic));
  }

  hasSubscription(subscription: string): boolean {
    return this.service.subscriptions.has(this.subscriptionPath(subscription));
  }

  /** Unlike a client's call, it creates the topic and the dead-letter topic if they are missing. */
  createSubscription(definition: MemorySubscriptionDefinition): void {
    const ensure = (topic: string): string => {
      if (!this.hasTopic(topic)) this.createTopic(topic);
      return this.topicPath(topic);
    };
    const { name, topic, deadLetterPolicy: policy } = definition;
    this.service.createSubscription({
      ...definition,
      name: this.subscriptionPath(name),
      topic: ensure(topic),
      deadLetterPolicy: policy && { ...policy, deadLetterTopic: ensure(policy.deadLetterTopic) },
    });
  }

  deleteSubscription(subscription: string): void {
    this.service.deleteSubscription(this.subscriptionPath(subscription));
  }

  definitionOf(subscription: string): MemorySubscriptionDefinition {
    return this.service.subscription(this.subscriptionPath(subscription)).definition;
  }

  stats(subscription: string): SubscriptionStats {
    return this.service.subscription(this.subscriptionPath(subscription)).stats;
  }

  /** Returns the message id. */
  publish(topic: string, message: OutgoingMessage): string {
    return this.service.publish(this.topicPath(topic), [message])[0];
  }

  /** Shows each message that a topic takes, from anyone. Returns the function that stops it. */
  onPublish(listener: (message: PublishedMessage) => void): () => void {
    this.service.publishListeners.add(listener);
    return () => void this.service.publishListeners.delete(listener);
  }

  /** Shows each call of a client as it arrives, those that fail included. Returns the function that stops it. */
  onCall(listener: (call: Call) => void): () => void {
    this.service.callListeners.add(listener);
    return () => void this.service.callListeners.delete(listener);
  }

  /** Fails the next call of this name with a gRPC status. Returns the function that lifts the fault. */
  failNext(call: CallName, code: number = Status.UNAVAILABLE, options: FaultOptions = {}): () => void {
    return this.service.faults.add(call, code, options);
  }

  /** Leaves clients only the publisher's and the subscriber's role: no creating, getting or deleting. */
  denyAdmin(isDenied: boolean = true): void {
    this.service.faults.deniesAdmin = isDenied;
  }

  /** Ends the open streams with a gRPC status. Their leases run on. */
  endStreams(code: number = Status.UNAVAILABLE, subscription?: string): void {
    for (const each of this.named(subscription)) each.endStreams(apiError(code, 'the stream was set to end'));
  }

  /** The open streams get no more messages and no answers, and stay open. New streams work. */
  silenceStreams(subscription?: string): void {
    for (const { streams } of this.named(subscription)) for (const stream of streams) stream.isSilent = true;
  }

  /** Ends every lease now, so that messages which are held or being handled are delivered again. */
  expireLeases(subscription?: string): void {
    for (const each of this.named(subscription)) each.expireLeases();
  }

  /** The next message to be acknowledged is delivered once more, with the same id. */
  duplicateNext(subscription?: string): void {
    this.service.acksToLose.push(subscription);
  }

  /** Ends its timers. Close its clients first: a later call is never answered. */
  close(): void {
    this.clock.end();
  }

  private named(subscription: string | undefined): MemorySubscription[] {
    return [...this.service.subscriptions.values()].filter(({ definition }) => isNamed(definition.name, subscription));
  }

  private topicPath(topic: string): string {
    return topicPath(this.projectId, topic);
  }

  private subscriptionPath(subscription: string): string {
    return subscriptionPath(this.projectId, subscription);
  }
}
