import { findMosquitto, startMosquitto } from '../support/mosquitto.js';
import { mqttBroker } from './brokers.js';
import { contractSuite } from './suite.js';

async function start() {
  const mosquitto = await startMosquitto();
  return mqttBroker(mosquitto.url, () => mosquitto.stop());
}

contractSuite('Mosquitto', findMosquitto() ? start : undefined);
