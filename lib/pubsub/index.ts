export * from '../store/public.js';
export { DelayBeyondLeaseError } from './errors.js';
export type {
  GoogleClientOptions,
  PubSubHandlerDefaults,
  PubSubHandlerOptions,
  PubSubHandlerOverrides,
  PubSubOptions,
} from './options.js';
export { PubSubPublisher, type PubSubPublishOptions } from './publisher/pubsub.publisher.js';
export { replayDeadLetters, type ReplayOptions } from './publisher/replay.js';
export { PubSubDelivery } from './pubsub.delivery.js';
export { PubSubEvent } from './pubsub.event.js';
export { PubSubModule } from './pubsub.module.js';
export { PubSubServer } from './pubsub.server.js';
export { type OperationsOptions, StoreOperations } from './store-operations.js';
export type { SubscriptionSetup } from './subscription-setup.js';
export { PUBSUB } from './transport.js';
