import { BadRequestException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { describeError, OutcomesError } from '../errors.js';
import { HandlerOutcome, isOutcome } from '../outcome.js';
import type { Verdict } from '../policy.js';

const ACKED: Verdict = Object.freeze({ outcome: HandlerOutcome.ack(), failure: undefined });

export function verdictOfValue(value: unknown): Verdict {
  return value !== ACKED.outcome && isOutcome(value) ? { outcome: value, failure: undefined } : ACKED;
}

/** A thrown outcome is honoured, bare or inside an `RpcException`. */
export function verdictOfError(error: unknown): Verdict {
  const inner: unknown = error instanceof RpcException ? error.getError() : error;
  if (isOutcome(inner)) return verdictOfValue(inner);
  if (inner instanceof BadRequestException) {
    return { outcome: undefined, failure: { error, reason: describeBadRequest(inner), invalid: true } };
  }
  const invalid = (error as Partial<OutcomesError> | null | undefined)?.code === 'INVALID_MESSAGE';
  return { outcome: undefined, failure: { error, reason: describeError(error), invalid } };
}

/** `ValidationPipe` lists the broken rules in the response, and leaves the error's own message generic. */
function describeBadRequest(error: BadRequestException): string {
  const { message } = error.getResponse() as { message?: unknown };
  const details = Array.isArray(message) ? message.map(describeError).join('; ') : error.message;
  return `the payload is not valid: ${details}`;
}
