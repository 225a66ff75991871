import { isNativeError, isPromise } from 'node:util/types';
import { describeError, isInvalidMessage } from '../errors.js';
import { HandlerOutcome, isOutcome } from '../outcome.js';
import type { Verdict } from '../policy.js';
import { brokenRules, isBadRequest, isSchemaError, responseMessage, rpcContent, statusOf } from './exception-shapes.js';

export const ACKED: Verdict = Object.freeze({ outcome: HandlerOutcome.ack(), failure: undefined });

export function verdictOfValue(value: unknown): Verdict {
  return value !== ACKED.outcome && isOutcome(value) ? { outcome: value, failure: undefined } : ACKED;
}

/** The error for a value that is no outcome, and that no part of a pipeline can have meant as an ack. */
export function mistakeIn(value: unknown): Error | undefined {
  if (typeof value === 'function') {
    return new TypeError(`a function was returned in place of an outcome. Call it: ${value.name || 'it'}()`);
  }
  if (typeof value !== 'object' || !(value instanceof Error || isNativeError(value))) return undefined;
  return new TypeError(`an error was returned, not thrown: ${describeError(value)}`, { cause: value });
}

/** A handler has more ways to be wrong than an interceptor, which may rightly copy or collect what passes. */
export function handlerMistakeIn(value: unknown): Error | undefined {
  if (Array.isArray(value)) {
    if (value.some(isOutcome)) return new TypeError('an array of outcomes was returned. Return one outcome');
    if (value.some(isPromise)) return new TypeError('an array of promises was returned. Await them first');
  } else if (typeof value === 'object' && value !== null && isCopyOfOutcome(value)) {
    return new TypeError("a copy of an outcome was returned, as from a spread or JSON. Return HandlerOutcome's own");
  }
  return mistakeIn(value);
}

/** Only of those outcomes that keep the message. */
function isCopyOfOutcome(value: { kind?: unknown; delay?: unknown; reason?: unknown }): boolean {
  const { kind } = value;
  const hasDetail = kind === 'retry' ? 'delay' in value : kind === 'deadLetter' && 'reason' in value;
  return hasDetail && !isOutcome(value) && Object.keys(value).length === 2;
}

/** A thrown outcome is honoured, bare or inside an `RpcException`. */
export function verdictOfError(error: unknown): Verdict {
  const content = rpcContent(error) ?? error;
  if (isOutcome(content)) return verdictOfValue(content);
  return { outcome: undefined, failure: { error, reason: describeError(error), invalid: isInvalidMessage(error) } };
}

/** Not for a guard's or an interceptor's error: one that is written for HTTP may throw a 400 for every message. */
export function verdictOfHandlerError(error: unknown): Verdict {
  const content = rpcContent(error) ?? error;
  if (!isBadRequest(content)) return verdictOfError(error);
  // The rest of its response is the handler's to fill, perhaps with the payload.
  const message = responseMessage(content);
  return invalidPayload(error, content, Array.isArray(message) ? brokenRules(message) : []);
}

/** A pipe is there to judge the payload, so more of its errors mean that the message is invalid. */
export function verdictOfPipeError(error: unknown): Verdict {
  const carried = rpcContent(error);
  const content = carried ?? error;
  const status = statusOf(content);
  const rules = brokenRules(content);
  // The `errors` of any other error may be a failed call's, not the payload's.
  const carriesRules = rules.length > 0 && (carried !== undefined || isSchemaError(error));
  const isInvalid = status === undefined ? carriesRules : status === 400 || status === 422;
  return isInvalid ? invalidPayload(error, content, rules) : verdictOfError(error);
}

function invalidPayload(error: unknown, content: unknown, rules: readonly string[]): Verdict {
  const message = responseMessage(content);
  const details = (typeof message === 'string' ? [message, ...rules] : rules).join('; ') || describeError(content);
  return { outcome: undefined, failure: { error, reason: `the payload is not valid: ${details}`, invalid: true } };
}
