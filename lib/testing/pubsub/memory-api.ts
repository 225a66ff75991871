import type {
  OutgoingMessage,
  PubSubApi,
  PullStream,
  StreamListener,
  StreamRequest,
  SubscriptionDefinition,
} from '../../pubsub/api.js';
import { apiError, Status } from '../../pubsub/client/status.js';
import type { MemoryStream } from './memory-stream.js';
import type { Call } from './model.js';
import type { Service } from './service.js';

/** One client's connection to the in-memory service. */
export class MemoryApi implements PubSubApi {
  readonly endpoint = 'the in-memory Pub/Sub';
  private readonly streams = new Set<MemoryStream>();
  private isClosed = false;

  constructor(
    readonly projectId: string,
    private readonly service: Service,
    private readonly owner: { readonly isSevered: boolean; readonly apis: Set<MemoryApi> },
  ) {
    owner.apis.add(this);
  }

  streamingPull(request: StreamRequest, listener: StreamListener): PullStream {
    if (this.isClosed || this.owner.isSevered) return { ping: () => undefined, cancel: () => undefined };
    for (const stream of this.streams) if (stream.isOver) this.streams.delete(stream);
    const stream = this.service.openStream(request, listener);
    this.streams.add(stream);
    // As the real client does.
    this.service.ping(stream);
    return { ping: () => this.service.ping(stream), cancel: () => this.service.cancelStream(stream) };
  }

  async acknowledge(resource: string, ackIds: readonly string[]): Promise<void> {
    if (this.owner.isSevered) return;
    await this.call({ name: 'acknowledge', resource, ackIds }, () => this.service.acknowledge(resource, ackIds));
  }

  async modifyAckDeadline(resource: string, ackIds: readonly string[], seconds: number): Promise<void> {
    if (this.owner.isSevered) return;
    await this.call({ name: 'modifyAckDeadline', resource, ackIds, seconds }, () =>
      this.service.modifyAckDeadline(resource, ackIds, seconds),
    );
  }

  publish(resource: string, messages: readonly OutgoingMessage[]): Promise<string[]> {
    return this.call({ name: 'publish', resource, messages: messages.length }, () =>
      this.service.publish(resource, messages),
    );
  }

  createTopic(resource: string): Promise<void> {
    return this.call({ name: 'createTopic', resource }, () => this.service.createTopic(resource));
  }

  createSubscription(definition: SubscriptionDefinition): Promise<void> {
    return this.call({ name: 'createSubscription', resource: definition.name }, () =>
      this.service.createSubscription(definition),
    );
  }

  close(): Promise<void> {
    this.isClosed = true;
    this.owner.apis.delete(this);
    for (const stream of this.streams) this.service.cancelStream(stream);
    return Promise.resolve();
  }

  /** There is no Google client behind it. */
  unwrap(): undefined {
    return undefined;
  }

  private call<Result>(call: Call, effect: () => Result): Promise<Result> {
    // A status that nobody retries, so that the crashed app can be closed without time passing.
    if (this.owner.isSevered) return Promise.reject(apiError(Status.FAILED_PRECONDITION, 'the process has crashed'));
    if (this.isClosed) return Promise.reject(apiError(Status.CANCELLED, 'the client has closed'));
    return this.service.serve(call, effect);
  }
}
