import { eventDecorator } from '../nest/event.decorator.js';
import type { Pattern } from '../core/pattern.js';
import type { MqttHandlerOptions } from './options.js';
import { mqttTransport } from './transport.js';

/** Handles the messages of an MQTT topic or filter. The same as `@EventPattern(pattern, MQTT, options)`, with types. */
export function MqttEvent(pattern: Pattern, options?: MqttHandlerOptions): MethodDecorator {
  return eventDecorator(mqttTransport, pattern, options);
}
