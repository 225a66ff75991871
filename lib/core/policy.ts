import { parseDuration } from './duration.js';
import type { Backoff, HandlerSettings } from './options/handler-options.js';
import type { History, Settlement } from './message.js';
import type { HandlerOutcome } from './outcome.js';
import { safeText } from './safe-text.js';

export const DEFAULT_BACKOFF: Backoff = { max: 600_000, factor: 2, jitter: 0.2 };
const FREE_IMMEDIATE_RETURNS = 3;

const ACK: Settlement = Object.freeze({ action: 'ack' });

export type PolicySettings = Pick<HandlerSettings, 'backoff' | 'maxAttempts' | 'maxDelay' | 'maxErrors'>;

/** How a delivery ended. It has an outcome, a failure, or both where `onError` or `onInvalid` chose the outcome. */
export interface Verdict {
  readonly outcome: HandlerOutcome | undefined;
  readonly failure: Failure | undefined;
}

export interface Failure {
  readonly error: unknown;
  readonly reason: string;
  /** The message was at fault, not the handler. */
  readonly invalid: boolean;
}

export interface Past {
  readonly attempt: number;
  readonly history: History;
  readonly defaultBackoff: number;
}

/** What the transport must do about a verdict. `random` gives a number in [0, 1). */
export function decide(verdict: Verdict, past: Past, settings: PolicySettings, random: () => number): Settlement {
  const { outcome, failure } = verdict;
  if (outcome?.kind === 'ack' || outcome?.kind === 'drop') return ACK;

  const errors = past.history.errors + (failure ? 1 : 0);
  const { wasRefused: _wasRefused, ...earlier } = past.history;
  const history: History = { ...earlier, errors, immediateReturns: 0 };
  const dead = (reason: string): Settlement => ({
    action: 'dead',
    reason: safeText(reason),
    invalid: !!failure?.invalid,
    history,
  });
  const backoff = (step: number): number =>
    backoffDelay(settings, { step, error: failure?.error, defaultBackoff: past.defaultBackoff }, random);
  const lastError = failure ? `: ${failure.reason}` : '';

  if (outcome?.kind === 'deadLetter') return dead(outcome.reason);
  if (!outcome && failure?.invalid) return dead(failure.reason);
  if (settings.maxAttempts !== undefined) {
    if (past.attempt >= settings.maxAttempts) return dead(`maxAttempts (${settings.maxAttempts}) reached${lastError}`);
  } else if (failure && errors >= (settings.maxErrors ?? Infinity)) {
    return dead(`failed ${errors} times${lastError}`);
  }

  const asked = outcome ? outcome.delay : backoff(past.attempt);
  const { maxDelay = Infinity } = settings;
  const wasRefused = asked > maxDelay;
  const retry = { action: 'retry', requested: !!outcome, ...(wasRefused && { refusedDelay: asked }) } as const;
  if (asked > 0 && !wasRefused) return { ...retry, delay: asked, history };
  // Back at once every time, it would spend all its attempts in a second.
  if (wasRefused && past.history.wasRefused) return { ...retry, delay: maxDelay, history: { ...history, wasRefused } };

  const immediateReturns = past.history.immediateReturns + 1;
  const brakeStep = immediateReturns - FREE_IMMEDIATE_RETURNS;
  const delay = brakeStep > 0 ? backoff(brakeStep) : 0;
  return { ...retry, delay, history: { ...history, immediateReturns, ...(wasRefused && { wasRefused }) } };
}

/** The backoff for the `step`th time in a row, from 1. Throws what a user's backoff function throws. */
function backoffDelay(
  { backoff, maxDelay = Infinity }: PolicySettings,
  { step, error, defaultBackoff }: { step: number; error: unknown; defaultBackoff: number },
  random: () => number,
): number {
  if (typeof backoff === 'function') {
    const delay = parseDuration(backoff(step, error));
    if (delay === undefined) throw new RangeError('it returned no duration');
    return Math.min(delay, maxDelay);
  }
  const plain = Math.min((backoff.initial ?? defaultBackoff) * backoff.factor ** (step - 1), backoff.max);
  const jittered = Math.round(plain * (1 + backoff.jitter * (2 * random() - 1)));
  return Math.min(Math.max(jittered, 1), backoff.max, maxDelay);
}

export function longestBackoff({ backoff, maxDelay = Infinity }: PolicySettings): number {
  return Math.min(typeof backoff === 'function' ? DEFAULT_BACKOFF.max : backoff.max, maxDelay);
}
