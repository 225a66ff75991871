import type { OnApplicationShutdown } from '@nestjs/common';
import { ClientProxy, type ReadPacket, type WritePacket } from '@nestjs/microservices';
import { Observable, throwError } from 'rxjs';
import { ClockScope, finishesWithin } from '../core/clock.js';
import { encodeBody } from '../core/codec.js';
import type { Headers } from '../core/delivery.js';
import type { ConnectionStatus } from '../core/driver.js';
import { describeError, OutcomesError, PublishError } from '../core/errors.js';
import type { ModuleContext } from './outcomes-app.js';
import { type Pattern, patternText } from '../core/pattern.js';
import type { Duration } from '../core/duration.js';
import { Reporter } from '../core/reporter.js';
import { type Runtime, systemRuntime } from '../core/runtime.js';
import { loadTelemetry, telemetryApi } from '../core/telemetry/api.js';
import { tracePublish } from '../core/telemetry/publishes.js';
import type { ModuleSettings, Transport } from '../core/transport.js';
import { Waiters } from '../core/waiters.js';

export interface PublisherOptions {
  /** How long a publish may wait for a broker that is away before it fails. Default 60 s. */
  publishTimeout?: Duration;
  /** Unconfirmed messages. One more fails with `PUBLISH_QUEUE_FULL`. Default 100,000. */
  maxQueuedPublishes?: number;
  /** The same for their bytes. Default 256 MiB. */
  maxQueuedPublishBytes?: number;
}

export type PublishDone<Receipt> = (error: Error | undefined, receipt: Receipt) => void;

const NO_REQUESTS =
  'This transport carries events only: use emit() or publish(), and keep send() on another transport.';

/** What the two publishers have in common as Nest clients: encoding, the queue's bounds, and the flush at shutdown. */
export abstract class Publisher<Options extends { headers?: Headers }, Receipt>
  extends ClientProxy<Record<never, never>, ConnectionStatus>
  implements OnApplicationShutdown
{
  /** The injection token of this publisher in the module that has this `connection`. */
  static named(connection: string): string {
    return `${this.name}:${connection}`;
  }

  protected readonly runtime: Runtime;
  /** Its timers end when the publisher has closed. */
  protected readonly clock: ClockScope;
  protected readonly reporter: Reporter;
  private queued = 0;
  private queuedBytes = 0;
  private readonly flushed = new Waiters();
  private closing: Promise<void> | undefined;

  protected constructor(
    private readonly transport: Pick<Transport, 'label' | 'system' | 'hasManyTopics'>,
    private readonly limits: ModuleSettings,
    context: ModuleContext | undefined,
  ) {
    super();
    this.runtime = context?.app.runtime ?? systemRuntime;
    this.clock = new ClockScope(this.runtime.clock);
    this.reporter = new Reporter(`${transport.label}Publisher`, this.runtime.clock);
    void loadTelemetry();
  }

  /**
   * Connects if need be, and sends one message. It throws a `PublishError` for one that the broker's rules forbid;
   * otherwise it calls `done` once, within about `publishTimeout`.
   */
  protected abstract transmit(topic: string, body: Buffer, options: Options, done: PublishDone<Receipt>): void;

  /** Fails whatever is still unconfirmed, and disconnects in bounded time. */
  protected abstract disconnect(): Promise<void>;

  /** Whether a trace's headers can be added to these. */
  protected abstract hasRoomForTrace(options: Options): boolean;

  /** What Nest's envelope names as the pattern. */
  protected patternFor(topic: Pattern, _options: Options): Pattern {
    return topic;
  }

  /** Resolves when the broker has confirmed the message. Text and bytes go as they are, anything else as JSON. */
  override publish(topic: Pattern, data: unknown, options?: Options): Promise<Receipt>;
  /** @deprecated `ClientProxy`'s request hook, which this transport does not serve. */
  override publish(packet: ReadPacket, callback: (packet: WritePacket) => void): never;
  override publish(topic: Pattern, data: unknown, options: Options = {} as Options): Promise<Receipt> {
    const api = telemetryApi();
    if (!api) return this.enqueue(topic, data, options);
    return tracePublish(api, this.transport, patternText(topic), (trace) =>
      this.enqueue(
        topic,
        data,
        this.hasRoomForTrace(options) ? { ...options, headers: { ...trace, ...options.headers } } : options,
      ),
    );
  }

  /** Publishes at once, subscribed to or not. A failure that nobody has subscribed for is logged. */
  override emit<Result = Receipt, Input = unknown>(topic: Pattern, data: Input): Observable<Result> {
    let isObserved = false;
    const published = this.dispatchEvent<Result>({ pattern: topic, data });
    published.catch((error: unknown) => {
      if (!isObserved) this.reporter.log('error', 'emit', `A message was not published: ${describeError(error)}`);
    });
    return new Observable((subscriber) => {
      isObserved = true;
      published.then(
        (receipt) => {
          subscriber.next(receipt);
          subscriber.complete();
        },
        (error: unknown) => subscriber.error(error),
      );
    });
  }

  override send<Result>(_pattern: unknown, _data: unknown): Observable<Result> {
    return throwError(() => new OutcomesError('UNSUPPORTED', NO_REQUESTS));
  }

  /** Waits up to `shutdownTimeout` for what is unconfirmed, then disconnects. Later publishes fail. */
  close(): Promise<void> {
    return (this.closing ??= this.flushAndDisconnect());
  }

  /** The last hook, so that providers can still publish while they are destroyed. */
  onApplicationShutdown(): Promise<void> {
    return this.close();
  }

  protected dispatchEvent<Result>({ pattern, data }: ReadPacket<unknown>): Promise<Result> {
    return this.publish(pattern as Pattern, data) as Promise<unknown> as Promise<Result>;
  }

  private enqueue(pattern: Pattern, data: unknown, options: Options): Promise<Receipt> {
    return new Promise((resolve, reject) => {
      const topic = patternText(pattern);
      const body = this.admit(topic, data, this.patternFor(pattern, options));
      const { length } = body;
      this.queued++;
      this.queuedBytes += length;
      try {
        this.transmit(topic, body, options, (error, receipt) => {
          this.dequeue(length);
          if (error) reject(error);
          else resolve(receipt);
        });
      } catch (error) {
        this.dequeue(length);
        throw error;
      }
    });
  }

  private admit(topic: string, data: unknown, pattern: Pattern): Buffer {
    const { codec, maxQueuedPublishes, maxQueuedPublishBytes } = this.limits;
    if (this.closing)
      throw new PublishError('PUBLISHER_CLOSED', `Cannot publish to '${topic}': the publisher has closed.`);
    let body: Buffer;
    try {
      body = encodeBody(codec, data, pattern);
    } catch (error) {
      throw new PublishError(
        'PUBLISH_INVALID',
        `Cannot encode the message for '${topic}': ${describeError(error)}`,
        error,
      );
    }
    if (this.queued < maxQueuedPublishes && this.queuedBytes + body.length <= maxQueuedPublishBytes) return body;
    throw new PublishError(
      'PUBLISH_QUEUE_FULL',
      `Cannot publish to '${topic}': ${this.queued} messages of ${this.queuedBytes} bytes still wait for the broker ` +
        `(maxQueuedPublishes is ${maxQueuedPublishes}, maxQueuedPublishBytes ${maxQueuedPublishBytes}).`,
    );
  }

  private dequeue(bytes: number): void {
    this.queuedBytes -= bytes;
    if (--this.queued === 0) this.flushed.wake();
  }

  private async flushAndDisconnect(): Promise<void> {
    if (this.queued > 0) {
      await finishesWithin(this.clock, this.limits.shutdownTimeout, this.flushed.wait());
    }
    try {
      await this.disconnect();
    } finally {
      this.clock.end();
      this.reporter.flush();
      this._status$.next('disconnected');
    }
  }
}
