import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { mqttBroker } from './brokers.js';
import { contractSuite } from './suite.js';

contractSuite('the local MQTT broker', async () => {
  const local = await startLocalBrokers({ pubsub: false });
  return mqttBroker(local.mqttUrl, () => local.close());
});
