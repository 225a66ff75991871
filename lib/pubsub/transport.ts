import { type Transport, transportId } from '../core/transport.js';
import { checkHandlerOptions, HANDLER_KEYS, type PubSubHandlerSettings } from './options.js';
import type { PubSubDelivery } from './pubsub.delivery.js';

/** Names this transport in `@EventPattern(pattern, PUBSUB, options)`. */
export const PUBSUB: symbol = transportId('PubSub');

export const pubSubTransport: Transport<PubSubHandlerSettings, PubSubDelivery> = {
  id: PUBSUB,
  label: 'PubSub',
  system: 'gcp_pubsub',
  hasManyTopics: false,
  handlerKeys: HANDLER_KEYS,
  handlerSettings: checkHandlerOptions,
  spanAttributes: (delivery) => ({
    'messaging.destination.subscription.name': delivery.subscription,
    'messaging.gcp_pubsub.message.ordering_key': delivery.orderingKey,
    'messaging.gcp_pubsub.message.delivery_attempt': delivery.attempt,
  }),
};
