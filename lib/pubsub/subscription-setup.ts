import type { SubscriptionDefinition } from './api.js';
import { LIMITS } from './client/limits.js';
import { subscriptionPath, topicPath } from './client/names.js';

/** A subscription to create if it is missing. One that exists is left as it is. */
export interface SubscriptionSetup {
  /** A short name, or a full one in any project. */
  topic: string;
  /** Has the service deliver the messages of one ordering key in order. */
  ordering?: boolean;
  exactlyOnce?: boolean;
  /** In Pub/Sub's filter language, such as `attributes.kind = "refund"`. */
  filter?: string;
  /** The service's own dead-lettering, after 5 to 100 deliveries. Default 5. */
  deadLetterPolicy?: { topic: string; maxAttempts?: number };
}

export function definitionOf(projectId: string, name: string, setup: SubscriptionSetup): SubscriptionDefinition {
  const { deadLetterPolicy: policy, filter } = setup;
  return {
    name: subscriptionPath(projectId, name),
    topic: topicPath(projectId, setup.topic),
    enableMessageOrdering: setup.ordering ?? false,
    enableExactlyOnceDelivery: setup.exactlyOnce ?? false,
    ...(filter !== undefined && { filter }),
    ...(policy && {
      deadLetterPolicy: {
        deadLetterTopic: topicPath(projectId, policy.topic),
        maxDeliveryAttempts: policy.maxAttempts ?? LIMITS.minDeliveryAttempts,
      },
    }),
  };
}
