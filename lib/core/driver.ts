import type { Clock } from './clock.js';
import type { Delivery } from './delivery.js';
import type { InvalidMessageError, OutcomesError } from './errors.js';
import type { DeadLetterEvent } from './events.js';
import type { HandlerSettings } from './options/handler-options.js';
import type { Message } from './message.js';

export type ConnectionStatus = 'connecting' | 'connected' | 'reconnecting' | 'disconnected';

/** A handler, as its driver sees it. */
export interface Route<Settings extends HandlerSettings = HandlerSettings, D extends Delivery = Delivery> {
  /** Its `name` option, or else its pattern. */
  readonly name: string;
  /** The pattern as text; an object pattern is in Nest's normal form. */
  readonly pattern: string;
  readonly settings: Settings;
  /** Queues a message for the handler. It may be settled before this returns. Safe to call at any time. */
  deliver(message: Message<D>): void;
  /** Treats a message as invalid, under this handler's `onInvalid` and `deadLetterTopic`. */
  reject(message: Message<D>, error: InvalidMessageError): void;
}

export interface RouteState {
  readonly connection: ConnectionStatus;
  /** Retries that wait for their time. */
  readonly waiting: number;
  /** Outcomes that the store has yet to confirm. */
  readonly storing: number;
  /** What is wrong now, each in a sentence that names the cause. Any but undefined makes the handler degraded. */
  readonly problems: readonly (string | undefined)[];
}

export interface WaitingRetry {
  readonly handler: string;
  /** The attempt that it will be. */
  readonly attempt: number;
  readonly dueAt: number;
}

/** What the core gives a driver. */
export interface DriverHost<D extends Delivery = Delivery> {
  /** Its timers end when the driver's `close` has. */
  readonly clock: Clock;
  /** Logs a line, at a limited rate for each code and handler, and emits the `error` event. */
  report(error: OutcomesError): void;
  /** Announces a dead letter once it is confirmed. */
  deadLettered(letter: DeadLetterEvent<D>): void;
  setStatus(status: ConnectionStatus): void;
}

/** A broker. The core calls `open`, `startIntake`, `stopIntake` and `close` at most once each, in that order. */
export interface Driver<Settings extends HandlerSettings = HandlerSettings, D extends Delivery = Delivery> {
  /** Checks the routes, then connects and subscribes. Fails in bounded time; `close` follows a failure. */
  open(routes: readonly Route<Settings, D>[]): Promise<void>;
  /** Subscribes one more route, after `open` has succeeded. */
  add(route: Route<Settings, D>): Promise<void>;
  /** The app has bootstrapped: handlers run from now on, and those added while it did so are in place. */
  startIntake(): void;
  /** Takes no new work, and lets no more retries fall due. Handlers keep running until it resolves. */
  stopIntake(): Promise<void>;
  /** Flushes settlements and disconnects, in bounded time. It may come at any point, even during `open`. */
  close(): Promise<void>;
  state(route: Route<Settings, D>): RouteState;
  waiting(): WaitingRetry[];
  /** The broker library's client. */
  unwrap(): unknown;
}
