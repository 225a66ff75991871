import { formatDuration } from '../../core/duration.js';
import { describeError } from '../../core/errors.js';
import { longestBackoff } from '../../core/policy.js';
import { topicPath } from '../client/names.js';
import type { SubscriptionContext } from './context.js';
import { deadLetterOf } from './dead-letter.js';
import type { PubSubMessage } from './message.js';

const AFTER_FAILED_LETTER = 60_000;

/** Publishes a message's dead letter. Where that fails it resolves to the delay after which to try again. */
export async function publishLetter(
  context: SubscriptionContext,
  { delivery, route }: PubSubMessage,
  topic: string,
  reason: string,
): Promise<number | undefined> {
  const { api, batcher, clock, host, path } = context;
  const letter = deadLetterOf(
    { data: delivery.body, attributes: delivery.headers, orderingKey: delivery.orderingKey ?? '' },
    { reason, source: path, attempts: delivery.attempt, time: clock.now(), id: delivery.id },
  );
  try {
    await batcher.publish(topicPath(api.projectId, topic), letter);
  } catch (error) {
    const delay = Math.min(longestBackoff(route.settings), AFTER_FAILED_LETTER);
    const text = `a dead letter was not confirmed, so its message comes back in ${formatDuration(delay)}.`;
    context.report('DEAD_LETTER_FAILED', `${text} ${describeError(error)}`, error, route);
    return delay;
  }
  host.deadLettered({ handler: route.name, delivery, reason, topic });
  return undefined;
}
