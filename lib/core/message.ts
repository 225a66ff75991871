import type { Delivery } from './delivery.js';

/** What the policy remembers of a message between deliveries. Plain JSON, which a driver keeps with the retry. */
export interface History {
  /** Returns without a delay, in a row. */
  readonly immediateReturns: number;
  readonly errors: number;
  /** Whether the last delay that it asked for was over the handler's `maxDelay`. */
  readonly wasRefused?: boolean;
  /** The W3C `traceparent` of the first delivery, where it was traced. */
  readonly firstSpan?: string;
}

export const NO_HISTORY: History = Object.freeze({ immediateReturns: 0, errors: 0 });

export interface Retry {
  readonly action: 'retry';
  readonly delay: number;
  /** True where an outcome asked for it; false for the backoff after an error. */
  readonly requested: boolean;
  /** The delay that was asked for, where it was over the handler's `maxDelay`. */
  readonly refusedDelay?: number;
  readonly history: History;
}

export interface Dead {
  readonly action: 'dead';
  readonly reason: string;
  /** The message was at fault, not the handler. */
  readonly invalid: boolean;
  /** For a driver that must bring the message back because it has nowhere to put the letter. */
  readonly history: History;
}

export type Settlement = { readonly action: 'ack' } | Retry | Dead;

/** What is done around the run of a message that may have ended an earlier process. */
export interface Precaution {
  /** Whether no other handler may run meanwhile. */
  readonly needsSolitude: boolean;
  /** Resolves, and never rejects, once a crash would be blamed on this run. */
  before(isAlone: boolean): Promise<void>;
  /** It has been alone for so long that other runs start beside it. */
  crowded(): void;
  after(): void;
}

/**
 * One delivery to one handler, as a driver hands it to the core.
 * The core ends it in exactly one way: `settle`, `release`, or `begin` returning false.
 * After a forced shutdown, a message whose handler is still running is aborted and then released.
 */
export abstract class Message<D extends Delivery = Delivery> {
  /** What the handler gets. Its `signal` is this message's. */
  abstract readonly delivery: D;
  /** The topic or route, which Nest's envelope must name to be unwrapped. */
  abstract readonly address: string;
  /** Messages with one key run one at a time, unless the handler has an `orderBy` of its own. */
  orderKey: string | undefined = undefined;
  history: History = NO_HISTORY;
  /** When this retry fell due, on the scale of `elapsed`, if the driver knows. */
  dueAt: number | undefined = undefined;
  /** From this time on it must not be handled. */
  expiresAt: number | undefined = undefined;
  /** Why it is a dead letter without a run. */
  deadReason: string | undefined = undefined;
  /** The first backoff where the user has set none. */
  defaultBackoff = 1000;

  private controller: AbortController | undefined = undefined;
  private isAborted = false;

  get signal(): AbortSignal {
    return (this.controller ??= new AbortController()).signal;
  }

  /** Whether the driver can honour a delay over the handler's `maxDelay`. */
  get mayWaitAnyTime(): boolean {
    return false;
  }

  /** Aborts the signal for good. */
  abort(reason: unknown): void {
    this.isAborted = true;
    this.interrupt(reason);
  }

  /** Aborts the signal of one call of the handler. */
  interrupt(reason: unknown): void {
    (this.controller ??= new AbortController()).abort(reason);
  }

  resume(): void {
    if (!this.isAborted) this.controller = undefined;
  }

  /** Asked when its turn has come, before `begin`. */
  precaution(): Precaution | undefined {
    return undefined;
  }

  /** Asked just before it runs. False means that the driver has taken it back. */
  begin(): boolean {
    return true;
  }

  /** Starts to carry out the settlement, before the next message of its key begins. Must not throw. */
  abstract settle(settlement: Settlement): void;

  /** Gives back a message that will not be handled, because the server is stopping. */
  abstract release(): void;
}
