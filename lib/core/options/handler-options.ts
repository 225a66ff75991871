import type { Codec, CodecOption } from '../codec.js';
import type { Delivery } from '../delivery.js';
import type { Duration } from '../duration.js';
import type { HandlerOutcome } from '../outcome.js';

export interface BackoffOptions {
  /** The first delay. Default 1 s; 10 s on a Pub/Sub subscription with a dead-letter policy. */
  initial?: Duration;
  /** Default 10 min. */
  max?: Duration;
  /** Each delay is this many times the one before. Default 2. */
  factor?: number;
  /** The share by which a delay varies, either way. Default 0.2. */
  jitter?: number;
}

export type BackoffFunction = (attempt: number, error: unknown) => Duration;

/** Returning nothing keeps the default. */
export type ErrorMapper<D extends Delivery = Delivery> = (
  error: unknown,
  delivery: D,
) => HandlerOutcome | undefined | void | Promise<HandlerOutcome | undefined | void>;

// A method's parameters are bivariant, which lets users annotate the payload with their own type.
export type OrderBy<D extends Delivery = Delivery> = {
  key(payload: unknown, delivery: D): string | number | undefined;
}['key'];

/** Options that a handler takes on either broker. On the server, each is the default for its handlers. */
export interface HandlerOptions<D extends Delivery = Delivery> {
  /** Handlers running at once. A waiting retry takes no slot. Default 100. */
  concurrency?: number;
  /** The delay after an error, and after three immediate returns in a row. */
  backoff?: BackoffOptions | BackoffFunction;
  /** Deliveries of one message, the first included. A retry at the cap is a dead letter. Default: no cap. */
  maxAttempts?: number;
  deadLetterTopic?: string;
  /** Turns an error into an outcome. Default: a retry after the backoff. */
  onError?: ErrorMapper<D>;
  /** Decides on an undecodable, oversized, unroutable or invalid message. Default: a dead letter. */
  onInvalid?: ErrorMapper<D>;
  /** Aborts `signal`, and counts as an error once the handler ends. Default: none on Pub/Sub, 10 min on MQTT. */
  timeout?: Duration | false;
  /** Default `'json'`. */
  codec?: CodecOption;
  /** One handler at a time for each key, in arrival order. Default: Pub/Sub's ordering key; none on MQTT. */
  orderBy?: OrderBy<D>;
  /** A larger body is invalid. Default 16 MiB. */
  maxPayloadBytes?: number;
}

/** Options that only make sense on one handler. */
export interface HandlerIdentity {
  /** Names the handler in logs, health, `handlers` and stored retries. Default: its pattern. */
  name?: string;
  /** The `connection` of the module that serves it. Default: the module without one. */
  connection?: string;
}

export interface ServerOptions<Overrides> {
  /** Overrides for single handlers, by name or pattern. They win over the decorator's options. */
  handlers?: Record<string, Overrides>;
  /** How long running handlers may take to finish at shutdown. Default 25 s. */
  shutdownTimeout?: Duration;
}

export interface Backoff {
  readonly initial?: number;
  readonly max: number;
  readonly factor: number;
  readonly jitter: number;
}

/** A handler's options, checked, with defaults filled in and durations in milliseconds. */
export interface HandlerSettings {
  readonly concurrency: number;
  readonly backoff: Backoff | BackoffFunction;
  readonly maxAttempts?: number;
  readonly deadLetterTopic?: string;
  readonly onError?: ErrorMapper;
  readonly onInvalid?: ErrorMapper;
  readonly timeout?: number | false;
  readonly codec: Pick<Codec, 'decode'>;
  readonly orderBy?: OrderBy;
  readonly maxPayloadBytes: number;
  /** Set by a transport: a longer `retryAfter` is refused, and a backoff is clamped to it. */
  readonly maxDelay?: number;
  /** Set by a transport: where there is no `maxAttempts`, this many errors make a dead letter. */
  readonly maxErrors?: number;
}
