import type { BrokerName } from './brokers/index.js';
import type { FaultKind } from './history.js';

/** All that decides one run. Times are in milliseconds. */
export interface Scenario {
  readonly broker: BrokerName;
  /** With `'default'`, MQTT has the retained store and Pub/Sub none. */
  readonly store: 'default' | 'redis' | 'postgres';
  readonly seed: number;
  readonly messages: number;
  readonly replicas: number;
  readonly faults: number;
  readonly kinds: readonly FaultKind[];
  /** Messages published in a second. */
  readonly rate: number;
  readonly longestDelay: number;
  readonly longestOutage: number;
  /** Pub/Sub's `ackExtension`. */
  readonly lease: number;
  /** How long after the last delay and lease a message that has not come back counts as lost. */
  readonly patience: number;
  /** Breaks the transport on purpose, to show that the checker notices. */
  readonly acksFirst: boolean;
}
