import type { ApiError } from '../api.js';

/** gRPC's status codes, spelt out so that reading one loads no gRPC library. */
export const Status = {
  OK: 0,
  CANCELLED: 1,
  UNKNOWN: 2,
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  NOT_FOUND: 5,
  ALREADY_EXISTS: 6,
  PERMISSION_DENIED: 7,
  RESOURCE_EXHAUSTED: 8,
  FAILED_PRECONDITION: 9,
  ABORTED: 10,
  OUT_OF_RANGE: 11,
  UNIMPLEMENTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  DATA_LOSS: 15,
  UNAUTHENTICATED: 16,
} as const;

const TRANSIENT = new Set<unknown>([
  Status.CANCELLED,
  Status.UNKNOWN,
  Status.DEADLINE_EXCEEDED,
  Status.RESOURCE_EXHAUSTED,
  Status.ABORTED,
  Status.INTERNAL,
  Status.UNAVAILABLE,
]);

export function statusName(code: number): string {
  return Object.keys(Status)[code] ?? `status ${code}`;
}

/** Whether the same call may succeed later: the statuses on which Google's clients retry a publish. */
export function isTransient(error: unknown): boolean {
  return TRANSIENT.has((error as Partial<ApiError> | null | undefined)?.code);
}

/** Its message starts with the name of the status. */
export function apiError(code: number, details: string, ackIdFailures?: ApiError['ackIdFailures']): ApiError {
  return Object.assign(new Error(`${statusName(code)}: ${details}`), { code }, ackIdFailures && { ackIdFailures });
}
