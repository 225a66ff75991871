import { Transport as NestTransport } from '@nestjs/microservices';
import { type Transport, transportId } from '../core/transport.js';
import type { MqttDelivery } from './delivery.js';
import { checkHandlerOptions, handlerDefaultsShape } from './handler-settings.js';
import type { MqttHandlerSettings } from './settings.js';

/** Names this transport in `@EventPattern(pattern, MQTT, options)`. */
export const MQTT: symbol = transportId('Mqtt');

export const mqttTransport: Transport<MqttHandlerSettings, MqttDelivery> = {
  id: MQTT,
  label: 'Mqtt',
  replaces: NestTransport.MQTT,
  system: 'mqtt',
  hasManyTopics: true,
  handlerKeys: Object.keys(handlerDefaultsShape),
  handlerSettings: checkHandlerOptions,
  spanAttributes: ({ topic }) => ({ 'messaging.destination.name': topic }),
};
