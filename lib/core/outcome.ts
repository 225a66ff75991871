import { type Duration, toMilliseconds } from './duration.js';

// Registered, so that the ESM and CommonJS copies of this package know each other's outcomes.
const BRAND = Symbol.for('nestjs-outcomes.outcome');

export type OutcomeKind = 'ack' | 'drop' | 'retry' | 'deadLetter';

/** What a handler wants done with its message. */
export class HandlerOutcome {
  private static readonly ACK = Object.freeze(new HandlerOutcome('ack'));

  readonly kind: OutcomeKind;
  /** For a retry, the milliseconds to wait. */
  declare readonly delay?: number;
  /** For a drop or a dead letter. */
  declare readonly reason?: string;

  private constructor(kind: OutcomeKind, details?: { delay?: number; reason?: string }) {
    this.kind = kind;
    Object.assign(this, details);
  }

  /** The message is done. Returning anything that is no outcome means the same. */
  static ack(): HandlerOutcome {
    return HandlerOutcome.ACK;
  }

  /** Discards the message, and reports that. */
  static drop(reason?: string): HandlerOutcome {
    return new HandlerOutcome('drop', reason === undefined ? undefined : { reason: toReason(reason) });
  }

  /** Delivers the message again now. After three in a row, the backoff applies. */
  static retry(): HandlerOutcome {
    return HandlerOutcome.retryAfter(0);
  }

  /** Delivers the message again, no sooner than `delay` from now. */
  static retryAfter(delay: Duration): HandlerOutcome {
    return new HandlerOutcome('retry', { delay: toMilliseconds(delay) });
  }

  /** Gives up on the message, and keeps it for a person to look at. */
  static deadLetter(reason: string): HandlerOutcome {
    return new HandlerOutcome('deadLetter', { reason: toReason(reason) });
  }
}

Object.defineProperty(HandlerOutcome.prototype, BRAND, { value: true });

// JavaScript callers pass errors here too.
function toReason(reason: unknown): string {
  return String(reason);
}

export function isOutcome(value: unknown): value is HandlerOutcome {
  return (value as { [BRAND]?: boolean } | null | undefined)?.[BRAND] === true;
}
