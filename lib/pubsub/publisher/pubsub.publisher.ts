import { finishesWithin } from '../../core/clock.js';
import { CODECS } from '../../core/codec.js';
import { describeError, OutcomesError, PublishError } from '../../core/errors.js';
import type { ModuleContext } from '../../nest/outcomes-app.js';
import { type Pattern, patternText } from '../../core/pattern.js';
import { type PublishDone, Publisher } from '../../nest/publisher.js';
import type { OutgoingMessage, PubSubApi } from '../api.js';
import { connectorOf } from '../client/connector.js';
import { LIMITS } from '../client/limits.js';
import { resourceNameFault, topicPath } from '../client/names.js';
import { checkPubSubOptions, type PubSubOptions, type PubSubSettings } from '../options.js';
import { pubSubTransport } from '../transport.js';
import { Batcher } from './batcher.js';

export interface PubSubPublishOptions {
  /** The message's attributes. */
  headers?: Readonly<Record<string, string>>;
  orderingKey?: string;
  /** For a topic that carries many patterns. It goes in Nest's envelope with `codec: 'nest'`, or else under `routeBy`. */
  route?: Pattern;
}

const OPTIONS = ['headers', 'orderingKey', 'route'];
/** `traceparent`, `tracestate`, `baggage`, and the route. */
const OUR_ATTRIBUTES = 4;

/** Publishes to Pub/Sub in batches. A publish resolves to the message's id. */
export class PubSubPublisher extends Publisher<PubSubPublishOptions, string> {
  private readonly settings: PubSubSettings;
  private client: { api: PubSubApi; batcher: Batcher } | undefined;
  private opening: Promise<void> | undefined;
  /** What was published while the client was being made. */
  private readonly early: { topic: string; message: OutgoingMessage; done: PublishDone<string> }[] = [];
  private isClosed = false;
  private lastTopic = { name: '', path: '' };

  constructor(options: PubSubOptions = {}, context?: ModuleContext) {
    const settings = checkPubSubOptions(options, 'PubSubPublisher');
    super(pubSubTransport, settings, context);
    this.settings = settings;
  }

  /** Makes the client now. Publishing does not need it. */
  connect(): Promise<void> {
    return (this.opening ??= this.open());
  }

  /** Google's `PubSub` client. */
  unwrap<T>(): T {
    if (this.client) return this.client.api.unwrap() as T;
    throw new OutcomesError('NOT_CONNECTED', 'The publisher has no client until it has connected.');
  }

  protected transmit(topic: string, data: Buffer, options: PubSubPublishOptions, done: PublishDone<string>): void {
    for (const key in options) {
      if (!OPTIONS.includes(key)) throw invalid(topic, `unknown option '${key}': use one of ${OPTIONS.join(', ')}`);
    }
    const { headers, orderingKey, route } = options;
    const { codec, routeBy } = this.settings;
    const routing = route === undefined || codec === CODECS.nest ? undefined : { [routeBy]: patternText(route) };
    const message = { data, attributes: (headers ?? routing) && { ...headers, ...routing }, orderingKey };
    if (this.client) return this.batch(this.client, topic, message, done);
    this.early.push({ topic, message, done });
    this.connect().catch(() => undefined);
  }

  protected async disconnect(): Promise<void> {
    this.isClosed = true;
    this.failEarly('the publisher closed first');
    this.client?.batcher.close();
    await this.client?.api.close();
  }

  protected hasRoomForTrace({ headers = {} }: PubSubPublishOptions): boolean {
    return Object.keys(headers).length + OUR_ATTRIBUTES <= LIMITS.attributes;
  }

  protected override patternFor(topic: Pattern, { route }: PubSubPublishOptions): Pattern {
    return route === undefined ? topic : patternText(route);
  }

  private async open(): Promise<void> {
    let api: PubSubApi;
    try {
      api = await this.makeClient();
    } catch (error) {
      this.opening = undefined;
      this.failEarly(describeError(error), error);
      throw error;
    }
    if (this.isClosed) return api.close();
    const client = (this.client = { api, batcher: new Batcher(api, this.clock, this.settings.publishTimeout) });
    this._status$.next('connected');
    for (const { topic, message, done } of this.early.splice(0)) {
      try {
        this.batch(client, topic, message, done);
      } catch (error) {
        done(error as Error, '');
      }
    }
  }

  private async makeClient(): Promise<PubSubApi> {
    const { clientOptions, publishTimeout } = this.settings;
    const connecting = connectorOf(this.runtime)(clientOptions);
    if (await finishesWithin(this.clock, publishTimeout, connecting)) return connecting;
    connecting.then((late) => late.close()).catch(() => undefined);
    throw new OutcomesError('CONNECTION_FAILED', 'no project id or credentials were found in time');
  }

  private batch(
    { api, batcher }: NonNullable<PubSubPublisher['client']>,
    name: string,
    message: OutgoingMessage,
    done: PublishDone<string>,
  ): void {
    if (name !== this.lastTopic.name || name === '') {
      const fault = resourceNameFault(name, 'topics');
      if (fault) throw invalid(name, fault);
      this.lastTopic = { name, path: topicPath(api.projectId, name) };
    }
    batcher.add(this.lastTopic.path, message, done);
  }

  private failEarly(reason: string, cause?: unknown): void {
    for (const { topic, done } of this.early.splice(0)) {
      done(new PublishError('PUBLISH_FAILED', `Cannot publish to '${topic}': ${reason}.`, cause), '');
    }
  }
}

function invalid(topic: string, fault: string): PublishError {
  return new PublishError('PUBLISH_INVALID', `Cannot publish to '${topic}': ${fault}.`);
}
