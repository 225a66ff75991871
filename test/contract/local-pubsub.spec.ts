import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { pubsubBroker } from './brokers.js';
import { contractSuite } from './suite.js';

contractSuite('the local Pub/Sub broker', async () => {
  const local = await startLocalBrokers({ mqtt: false });
  return pubsubBroker(local.pubsubHost, () => local.close());
});
