import { findEmulator, startEmulator } from '../support/emulator.js';
import { pubsubBroker } from './brokers.js';
import { contractSuite } from './suite.js';

async function start() {
  const emulator = await startEmulator();
  return pubsubBroker(emulator.host, () => emulator.stop());
}

contractSuite("Google's emulator", findEmulator() ? start : undefined);
