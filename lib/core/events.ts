import type { Delivery } from './delivery.js';
import type { AnyOutcomesError } from './errors.js';
import type { HandlerOutcome } from './outcome.js';

export interface SettledEvent<D extends Delivery = Delivery> {
  readonly handler: string;
  readonly delivery: D;
  /** What the transport does, once backoff and caps have been applied. */
  readonly outcome: HandlerOutcome;
  /** What was thrown, or why the message is invalid. */
  readonly error?: unknown;
  /** Milliseconds in the handler. */
  readonly duration: number;
}

export interface DeadLetterEvent<D extends Delivery = Delivery> {
  readonly handler: string;
  readonly delivery: D;
  readonly reason: string;
  /** The topic that it was published to; undefined if it went only to the shelf. */
  readonly topic: string | undefined;
}

export type ServerEvents<D extends Delivery = Delivery> = {
  /** A delivery has its outcome. */
  settled: (event: SettledEvent<D>) => void;
  /** A dead letter has been confirmed. */
  deadLetter: (event: DeadLetterEvent<D>) => void;
  /** Something went wrong, and the transport goes on. */
  error: (error: AnyOutcomesError) => void;
};
