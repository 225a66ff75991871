import { findEmulator } from '../../support/emulator.js';
import { findMosquitto } from '../../support/mosquitto.js';
import type { Transport } from '../checker.js';
import type { Broker } from './broker.js';
import { startLocalMqtt, startPersistentMosquitto } from './mqtt.js';
import { startGoogleEmulator, startLocalPubSub } from './pubsub.js';

export type BrokerName = 'local-mqtt' | 'mosquitto' | 'local-pubsub' | 'emulator';

interface BrokerKind {
  readonly transport: Transport;
  readonly isInstalled: boolean;
  readonly canRestart: boolean;
  readonly start: () => Promise<Broker>;
}

export const BROKERS: Readonly<Record<BrokerName, BrokerKind>> = {
  'local-mqtt': { transport: 'mqtt', isInstalled: true, canRestart: true, start: startLocalMqtt },
  mosquitto: { transport: 'mqtt', isInstalled: !!findMosquitto(), canRestart: true, start: startPersistentMosquitto },
  'local-pubsub': { transport: 'pubsub', isInstalled: true, canRestart: true, start: startLocalPubSub },
  emulator: { transport: 'pubsub', isInstalled: !!findEmulator(), canRestart: false, start: startGoogleEmulator },
};
