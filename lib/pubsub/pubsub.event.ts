import { eventDecorator } from '../nest/event.decorator.js';
import type { Pattern } from '../core/pattern.js';
import type { PubSubHandlerOptions } from './options.js';
import { pubSubTransport } from './transport.js';

/** Handles a subscription, short or full; or with `routedIn`, one route in a subscription. */
export function PubSubEvent(pattern: Pattern, options?: PubSubHandlerOptions): MethodDecorator {
  return eventDecorator(pubSubTransport, pattern, options);
}
