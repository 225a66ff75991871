import { formatDuration } from '../../core/duration.js';
import { describeError } from '../../core/errors.js';
import type { ApiError } from '../api.js';
import { apiError, isTransient, Status } from '../client/status.js';
import type { SubscriptionContext } from './context.js';

const ADVICE: Readonly<Record<number, string>> = {
  [Status.NOT_FOUND]: "Create the subscription, or check its name and the project id; 'createWithTopic' creates it.",
  [Status.PERMISSION_DENIED]: 'Grant roles/pubsub.subscriber on the subscription.',
  [Status.UNAUTHENTICATED]: 'Check the credentials.',
  [Status.FAILED_PRECONDITION]: 'Check that it is a pull subscription, and still attached to its topic.',
};

export function describeFailure({ api, path }: SubscriptionContext, error: ApiError): string {
  const advice = ADVICE[error.code] ?? 'Check the address, the network and PUBSUB_EMULATOR_HOST.';
  return `cannot pull from '${path}' at ${api.endpoint} (${describeError(error)}). ${advice}`;
}

export function describeRefusal({ api, path }: SubscriptionContext, error: ApiError): string {
  const advice =
    error.code === Status.PERMISSION_DENIED
      ? 'Grant roles/pubsub.editor, or create it beforehand.'
      : "Check 'createWithTopic'.";
  return `'${path}' does not exist at ${api.endpoint}, and cannot be created (${describeError(error)}). ${advice}`;
}

export function noAnswer(waited: number): ApiError {
  return apiError(Status.DEADLINE_EXCEEDED, `no answer in ${formatDuration(waited)}`);
}

/** Whether a stream ended in a way that says nothing against the subscription. */
export function isRoutineEnd(error: ApiError): boolean {
  return error.code === Status.OK || isTransient(error);
}
