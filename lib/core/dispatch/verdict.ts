import { isNativeError } from 'node:util/types';
import { describeError, isInvalidMessage } from '../errors.js';
import { HandlerOutcome, isOutcome } from '../outcome.js';
import type { Verdict } from '../policy.js';
import { brokenRules, hasInvalidStatus, isBadRequest, rpcContent } from './exception-shapes.js';

export const ACKED: Verdict = Object.freeze({ outcome: HandlerOutcome.ack(), failure: undefined });

export function verdictOfValue(value: unknown): Verdict {
  return value !== ACKED.outcome && isOutcome(value) ? { outcome: value, failure: undefined } : ACKED;
}

/** The error for a value that is no outcome, and that nobody can have meant as an ack. */
export function mistakeIn(value: unknown): Error | undefined {
  if (typeof value === 'function') {
    return new TypeError(`a function was returned in place of an outcome. Call it: ${value.name || 'it'}()`);
  }
  if (typeof value !== 'object' || value === null) return undefined;
  if (Array.isArray(value)) {
    return value.some(isOutcome) ? new TypeError('an array of outcomes was returned. Return one outcome') : undefined;
  }
  if (!(value instanceof Error || isNativeError(value))) return undefined;
  return new TypeError(`an error was returned, not thrown: ${describeError(value)}`, { cause: value });
}

/** A thrown outcome is honoured, bare or inside an `RpcException`. */
export function verdictOfError(error: unknown): Verdict {
  const content = rpcContent(error) ?? error;
  if (isOutcome(content)) return verdictOfValue(content);
  if (isBadRequest(content)) return invalidPayload(error, content);
  return { outcome: undefined, failure: { error, reason: describeError(error), invalid: isInvalidMessage(error) } };
}

/** A pipe is there to judge the payload, so more of its errors mean that the message is invalid. */
export function verdictOfPipeError(error: unknown): Verdict {
  const carried = rpcContent(error);
  const content = carried ?? error;
  const isInvalid = hasInvalidStatus(content) || brokenRules(carried).length > 0;
  return isInvalid ? invalidPayload(error, content) : verdictOfError(error);
}

function invalidPayload(error: unknown, content: unknown): Verdict {
  const details = brokenRules(content).join('; ') || describeError(content);
  return { outcome: undefined, failure: { error, reason: `the payload is not valid: ${details}`, invalid: true } };
}
