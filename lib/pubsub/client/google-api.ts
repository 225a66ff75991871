import type { PubSub, v1 } from '@google-cloud/pubsub';
import type {
  OutgoingMessage,
  PubSubApi,
  PubSubConnector,
  PullStream,
  StreamListener,
  StreamRequest,
  SubscriptionDefinition,
} from '../api.js';
import { configurePubSub, type GoogleLibrary, loadGoogleLibrary } from './google-library.js';
import { GoogleStream, type StreamSource, toApiError } from './google-stream.js';
import { type GeneratedOptions, generatedOptionsOf, type PullChannel, pullChannelOf, resolvedBy } from './internals.js';
import { apiError, Status } from './status.js';

interface GeneratedClient {
  close(): Promise<void>;
}

interface StreamChannel {
  readonly opened: Promise<PullChannel>;
  readonly streams: Set<GoogleStream>;
}

/** Google's servers allow 100 calls at once on a connection, and queue the rest. */
const STREAMS_PER_CHANNEL = 50;
const ACK_TIMEOUT = 15_000;
const CALL_TIMEOUT = 30_000;

export const connectToGoogle: PubSubConnector = async (clientOptions) => {
  const library = await loadGoogleLibrary();
  const pubsub = configurePubSub(library, clientOptions);
  const options = await generatedOptionsOf(pubsub);
  const subscriber = new library.v1.SubscriberClient(options);
  // Its channel carries no stream. A fault in the credentials or the library shows here, at start-up.
  await pullChannelOf(library, subscriber);
  return new GoogleApi(library, pubsub, subscriber, { ...options, auth: subscriber.auth });
};

/** Acks, publishes and streams each have their own connection, so that none waits behind another. */
class GoogleApi implements PubSubApi {
  readonly projectId: string;
  readonly endpoint: string;
  private readonly clients: GeneratedClient[];
  private readonly channels: StreamChannel[] = [];
  private publisher: Promise<v1.PublisherClient> | undefined;
  private isClosed = false;

  constructor(
    private readonly library: GoogleLibrary,
    private readonly pubsub: PubSub,
    private readonly subscriber: v1.SubscriberClient,
    private readonly options: GeneratedOptions,
  ) {
    this.projectId = pubsub.projectId;
    this.endpoint = `${options?.servicePath ?? subscriber.apiEndpoint}:${options?.port ?? 443}`;
    this.clients = [subscriber];
  }

  streamingPull(request: StreamRequest, listener: StreamListener): PullStream {
    const channel = this.channels.find(({ streams }) => streams.size < STREAMS_PER_CHANNEL) ?? this.addChannel();
    const stream: GoogleStream = new GoogleStream(listener, () => channel.streams.delete(stream));
    channel.streams.add(stream);
    channel.opened
      .then((opened) => stream.start(this.sourceOf(opened, request.subscription), request))
      .catch((error: unknown) => stream.fail(error));
    return stream;
  }

  async acknowledge(subscription: string, ackIds: readonly string[]): Promise<void> {
    const request = { subscription, ackIds: ackIds as string[] };
    await this.call(() => this.subscriber.acknowledge(request, once(ACK_TIMEOUT)));
  }

  async modifyAckDeadline(subscription: string, ackIds: readonly string[], seconds: number): Promise<void> {
    const request = { subscription, ackIds: ackIds as string[], ackDeadlineSeconds: seconds };
    await this.call(() => this.subscriber.modifyAckDeadline(request, once(ACK_TIMEOUT)));
  }

  async publish(topic: string, messages: readonly OutgoingMessage[]): Promise<string[]> {
    const request = { topic, messages: messages as OutgoingMessage[] };
    const [response] = await this.call(async () => (await this.publisherClient()).publish(request, once(CALL_TIMEOUT)));
    return response.messageIds ?? [];
  }

  async createTopic(name: string): Promise<void> {
    await this.call(async () => (await this.publisherClient()).createTopic({ name }, once(CALL_TIMEOUT)));
  }

  async createSubscription(subscription: SubscriptionDefinition): Promise<void> {
    await this.call(() => this.subscriber.createSubscription(subscription, once(CALL_TIMEOUT)));
  }

  async close(): Promise<void> {
    this.isClosed = true;
    for (const { streams } of this.channels) for (const stream of streams) stream.cancel();
    await Promise.allSettled([this.pubsub.close(), ...this.clients.map((client) => client.close())]);
  }

  unwrap(): PubSub {
    return this.pubsub;
  }

  private async call<Result>(request: () => Promise<Result>): Promise<Result> {
    if (this.isClosed) throw apiError(Status.CANCELLED, 'the client has closed');
    try {
      return await request();
    } catch (error) {
      throw toApiError(error);
    }
  }

  private sourceOf(channel: PullChannel, subscription: string): StreamSource {
    const lookUp = (): Promise<unknown> =>
      this.call(() => this.subscriber.getSubscription({ subscription }, once(CALL_TIMEOUT)));
    return { ...channel, lookUp: resolvedBy(this.pubsub).isEmulator ? lookUp : undefined };
  }

  private addChannel(): StreamChannel {
    const client = new this.library.v1.SubscriberClient(this.options);
    this.clients.push(client);
    const channel = { opened: pullChannelOf(this.library, client), streams: new Set<GoogleStream>() };
    this.channels.push(channel);
    return channel;
  }

  private publisherClient(): Promise<v1.PublisherClient> {
    if (this.publisher) return this.publisher;
    const client = new this.library.v1.PublisherClient(this.options);
    this.clients.push(client);
    return (this.publisher = client.initialize().then(() => client));
  }
}

/** The callers retry and batch for themselves. A new object each time, as the client writes its headers into it. */
function once(timeout: number): { timeout: number; retry: null; isBundling: false } {
  return { timeout, retry: null, isBundling: false };
}
