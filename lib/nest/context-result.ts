import type { Result } from '../core/dispatch/result.js';

/** Nest passes nothing of ours through a pipeline but the context, so the result travels on that, out of sight. */
const RESULT = Symbol('result');

export function attachResult(context: object, result: Result): void {
  Object.defineProperty(context, RESULT, { value: result });
}

export function resultOf(context: unknown): Result | undefined {
  return (context as { [RESULT]?: Result } | null | undefined)?.[RESULT];
}
