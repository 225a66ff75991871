import { type Duration, toMilliseconds } from './duration.js';

// Registered, so that the ESM and CommonJS copies of this package know each other's outcomes.
const BRAND = Symbol.for('nestjs-outcomes.outcome');

interface Outcome<Kind, Delay, Reason> {
  /** For the compiler alone, which must refuse a look-alike. */
  readonly '~madeByHandlerOutcome': never;
  readonly kind: Kind;
  /** For a retry, the milliseconds to wait. */
  readonly delay: Delay;
  /** For a drop or a dead letter. */
  readonly reason: Reason;
}

/** What a handler wants done with its message. `kind` tells which of the other fields it has. */
export type HandlerOutcome =
  | Outcome<'ack', undefined, undefined>
  | Outcome<'drop', undefined, string | undefined>
  | Outcome<'retry', number, undefined>
  | Outcome<'deadLetter', undefined, string>;

const prototype = Object.defineProperty({}, BRAND, { value: true });

function outcome(fields: { kind: HandlerOutcome['kind']; delay?: number; reason?: string }): HandlerOutcome {
  return Object.assign(Object.create(prototype) as HandlerOutcome, fields);
}

const ACK = Object.freeze(outcome({ kind: 'ack' })) as HandlerOutcome;

export const HandlerOutcome = {
  /** The message is done. Returning nothing means the same. */
  ack: (): HandlerOutcome => ACK,

  /** Discards the message, and reports that. */
  drop: (reason?: string): HandlerOutcome =>
    outcome(reason === undefined ? { kind: 'drop' } : { kind: 'drop', reason: toReason(reason) }),

  /** Delivers the message again now. After three in a row, the backoff applies. */
  retry: (): HandlerOutcome => HandlerOutcome.retryAfter(0),

  /** Delivers the message again, no sooner than `delay` from now: milliseconds, or text with a unit. */
  retryAfter: (delay: Duration): HandlerOutcome => outcome({ kind: 'retry', delay: toDelay(delay) }),

  /** Gives up on the message, and keeps it for a person to look at. */
  deadLetter: (reason: string): HandlerOutcome => outcome({ kind: 'deadLetter', reason: toReason(reason) }),
} as const;

// JavaScript callers pass errors here too.
function toReason(reason: unknown): string {
  return String(reason);
}

function toDelay(delay: Duration): number {
  const milliseconds = toMilliseconds(delay);
  if (typeof delay === 'number' || /[a-z]/i.test(delay)) return milliseconds;
  const digits = delay.trim();
  throw new RangeError(
    `retryAfter('${digits}') has no unit. Write '${digits}s' for seconds, as in HTTP's Retry-After, or '${digits}ms'.`,
  );
}

export function isOutcome(value: unknown): value is HandlerOutcome {
  return (value as { [BRAND]?: boolean } | null | undefined)?.[BRAND] === true;
}
