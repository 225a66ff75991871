import { type Clock, sleep } from '../../core/clock.js';
import type { OutgoingMessage, StreamListener, StreamRequest, ApiError } from '../../pubsub/api.js';
import { LIMITS } from '../../pubsub/client/limits.js';
import { apiError, Status } from '../../pubsub/client/status.js';
import { Faults, isNamed } from './faults.js';
import { MemoryStream } from './memory-stream.js';
import { MemorySubscription } from './memory-subscription.js';
import type { Call, MemorySubscriptionDefinition, PublishedMessage } from './model.js';
import { checkAckDeadline, checkAckIds, checkDefinition, checkName, checkPublish, checkRange } from './rules.js';

/** The service's ack ids are about this long, which is what makes requests reach their size limit. */
const ACK_ID_LENGTH = 176;

/** Topics, subscriptions and the calls on them. Every name is a full one. */
export class Service {
  readonly faults = new Faults();
  readonly topics = new Map<string, Set<MemorySubscription>>();
  readonly subscriptions = new Map<string, MemorySubscription>();
  readonly publishListeners = new Set<(message: PublishedMessage) => void>();
  readonly callListeners = new Set<(call: Call) => void>();
  /** For each acknowledgement that is to be forgotten, on which subscription; undefined for any. */
  readonly acksToLose: (string | undefined)[] = [];
  private messageIds = 0;
  private ackIds = 0;

  constructor(private readonly clock: Clock) {}

  /** Runs a client's call as if over a network: in a later turn, in order, and subject to faults. */
  async serve<Result>(call: Call, effect: () => Result): Promise<Result> {
    await new Promise<void>((resolve) => this.clock.linger(0, resolve));
    for (const listener of this.callListeners) listener(call);
    const fault = this.faults.take(call);
    if (!fault) return effect();
    if (fault.takesEffect) effect();
    if (fault.delay) await sleep(this.clock, fault.delay);
    throw fault.error;
  }

  topic(name: string): Set<MemorySubscription> {
    return this.topics.get(name) ?? missing(name, 'topics');
  }

  subscription(name: string): MemorySubscription {
    return this.subscriptions.get(name) ?? missing(name, 'subscriptions');
  }

  createTopic(name: string): void {
    checkName(name, 'topics');
    if (this.topics.has(name)) throw apiError(Status.ALREADY_EXISTS, `the topic '${name}' exists already`);
    this.topics.set(name, new Set());
  }

  /** Its subscriptions stay, and a new topic of the same name does not get them back. */
  deleteTopic(name: string): void {
    this.topic(name);
    this.topics.delete(name);
  }

  createSubscription(definition: MemorySubscriptionDefinition): void {
    const { name, topic, deadLetterPolicy } = definition;
    checkDefinition(definition);
    if (this.subscriptions.has(name))
      throw apiError(Status.ALREADY_EXISTS, `the subscription '${name}' exists already`);
    if (deadLetterPolicy) this.topic(deadLetterPolicy.deadLetterTopic);
    const subscription = new MemorySubscription(definition, {
      clock: this.clock,
      nextAckId: () => `${++this.ackIds}:`.padEnd(ACK_ID_LENGTH, 'x'),
      forward: (message, attempts) => this.forward(definition, message, attempts),
      losesAck: () => this.losesAck(name),
    });
    this.topic(topic).add(subscription);
    this.subscriptions.set(name, subscription);
  }

  deleteSubscription(name: string): void {
    const subscription = this.subscription(name);
    this.subscriptions.delete(name);
    this.topics.get(subscription.definition.topic)?.delete(subscription);
    subscription.close(apiError(Status.NOT_FOUND, `the subscription '${name}' was deleted`));
  }

  publish(topic: string, messages: readonly OutgoingMessage[]): string[] {
    this.topic(topic);
    checkPublish(messages);
    return messages.map((message) => this.store(topic, message));
  }

  acknowledge(subscription: string, ackIds: readonly string[]): void {
    checkAckIds(subscription, ackIds);
    this.subscription(subscription).acknowledge(ackIds);
  }

  modifyAckDeadline(subscription: string, ackIds: readonly string[], seconds: number): void {
    checkAckIds(subscription, ackIds);
    checkRange('ackDeadlineSeconds', seconds, 0, LIMITS.maxAckDeadlineSeconds);
    this.subscription(subscription).modifyAckDeadline(ackIds, seconds);
  }

  openStream(request: StreamRequest, listener: StreamListener): MemoryStream {
    const stream = new MemoryStream(request, listener);
    const attach = (): void => {
      checkAckDeadline('streamAckDeadlineSeconds', request.streamAckDeadlineSeconds);
      const subscription = this.subscription(request.subscription);
      if (!stream.isOver) subscription.attach(stream);
      stream.opened();
    };
    this.serve({ name: 'streamingPull', resource: request.subscription }, attach).catch((error: ApiError) => {
      stream.end(error);
      this.cancelStream(stream);
    });
    return stream;
  }

  /** A ping that is set to fail goes unanswered. */
  ping(stream: MemoryStream): void {
    const resource = stream.request.subscription;
    const answer = (): void => {
      const subscription = this.subscriptions.get(resource);
      if (subscription?.streams.has(stream)) stream.send(subscription.response([]));
    };
    if (!stream.isOver) this.serve({ name: 'ping', resource }, answer).catch(() => undefined);
  }

  /** Its leases run on. */
  cancelStream(stream: MemoryStream): void {
    stream.isOver = true;
    this.subscriptions.get(stream.request.subscription)?.streams.delete(stream);
  }

  private store(topic: string, { data, attributes, orderingKey = '' }: OutgoingMessage): string {
    const message: PublishedMessage = {
      topic,
      messageId: String(++this.messageIds),
      data: Buffer.from(data),
      attributes: { ...attributes },
      orderingKey,
      publishTime: this.clock.now(),
    };
    for (const subscription of this.topic(topic)) subscription.add(message);
    for (const listener of this.publishListeners) listener(message);
    return message.messageId;
  }

  private forward(from: MemorySubscriptionDefinition, message: PublishedMessage, attempts: number): boolean {
    const topic = from.deadLetterPolicy?.deadLetterTopic ?? '';
    if (!this.topics.has(topic)) return false;
    const [, project, , subscription] = from.name.split('/');
    const attributes = {
      ...message.attributes,
      CloudPubSubDeadLetterSourceDeliveryCount: String(attempts),
      CloudPubSubDeadLetterSourceSubscription: subscription,
      CloudPubSubDeadLetterSourceSubscriptionProject: project,
      CloudPubSubDeadLetterSourceTopicPublishTime: new Date(message.publishTime).toISOString(),
    };
    this.store(topic, { ...message, attributes });
    return true;
  }

  private losesAck(subscription: string): boolean {
    const index = this.acksToLose.findIndex((name) => isNamed(subscription, name));
    return index >= 0 && this.acksToLose.splice(index, 1).length > 0;
  }
}

function missing(name: string, kind: 'topics' | 'subscriptions'): never {
  checkName(name, kind);
  throw apiError(Status.NOT_FOUND, `the ${kind.slice(0, -1)} '${name}' does not exist`);
}
