import type { OutgoingMessage } from '../../pubsub/api.js';
import { LIMITS, messageBytes, messageFault } from '../../pubsub/client/limits.js';
import { resourceNameFault } from '../../pubsub/client/names.js';
import { apiError, Status } from '../../pubsub/client/status.js';
import type { MemorySubscriptionDefinition } from './model.js';

// What the service refuses with INVALID_ARGUMENT, whatever state it is in.

function refuse(reason: string): never {
  throw apiError(Status.INVALID_ARGUMENT, reason);
}

export function checkRange(field: string, value: number, min: number, max: number): void {
  if (Number.isInteger(value) && value >= min && value <= max) return;
  refuse(`${field} is ${value}, and must be a whole number from ${min} to ${max}`);
}

export function checkAckDeadline(field: string, seconds: number): void {
  checkRange(field, seconds, LIMITS.minAckDeadlineSeconds, LIMITS.maxAckDeadlineSeconds);
}

export function checkName(path: string, kind: 'topics' | 'subscriptions'): void {
  const fault = path.startsWith('projects/') ? resourceNameFault(path, kind) : 'the service takes only full names';
  if (fault) refuse(`'${path}' is not a valid name: ${fault}`);
}

export function checkDefinition(definition: MemorySubscriptionDefinition): void {
  const { name, ackDeadlineSeconds, deadLetterPolicy, retryPolicy } = definition;
  checkName(name, 'subscriptions');
  if (ackDeadlineSeconds) checkAckDeadline('ackDeadlineSeconds', ackDeadlineSeconds);
  if (deadLetterPolicy?.maxDeliveryAttempts) {
    const { minDeliveryAttempts, maxDeliveryAttempts } = LIMITS;
    checkRange('maxDeliveryAttempts', deadLetterPolicy.maxDeliveryAttempts, minDeliveryAttempts, maxDeliveryAttempts);
  }
  checkRange('minimumBackoff', retryPolicy?.minimumBackoff ?? 0, 0, LIMITS.maxAckDeadlineSeconds * 1000);
  checkRange('maximumBackoff', retryPolicy?.maximumBackoff ?? 0, 0, LIMITS.maxAckDeadlineSeconds * 1000);
}

export function checkPublish(messages: readonly OutgoingMessage[]): void {
  checkRange('the number of messages', messages.length, 1, LIMITS.publishRequestMessages);
  let bytes = 0;
  for (const message of messages) {
    const fault = messageFault(message);
    if (fault) refuse(`a message is not valid: ${fault}`);
    if ((message.orderingKey ?? '') !== (messages[0].orderingKey ?? '')) {
      refuse('all messages in a request must have the same ordering key');
    }
    bytes += messageBytes(message);
  }
  checkRange('the size of the request', bytes, 0, LIMITS.publishRequestBytes);
}

export function checkAckIds(subscription: string, ackIds: readonly string[]): void {
  if (ackIds.length === 0) refuse('the request has no ack id');
  const bytes = ackIds.reduce((sum, ackId) => sum + ackId.length + 2, subscription.length);
  checkRange('the size of the request', bytes, 0, LIMITS.ackRequestBytes);
}
