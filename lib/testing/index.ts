export {
  buildDelivery,
  buildMqttDelivery,
  buildPubSubDelivery,
  type DeliveryFields,
  type MqttDeliveryFields,
  type PubSubDeliveryFields,
} from './deliveries.js';
export { type LocalBrokerOptions, type LocalBrokers, startLocalBrokers } from './local-brokers.js';
export type { RecordedDeadLetter, RecordedDelivery, RecordedPublish, RecordedWait } from './records.js';
export { TestApp, type TestAppOptions } from './test-app.js';
export type { TestMqtt, TestPubSub } from './test-brokers.js';
