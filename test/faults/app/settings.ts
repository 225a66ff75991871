import type { Transport } from '../checker.js';
import type { Scenario } from '../scenario.js';

export const TOPIC = 'jobs';
export const SUBSCRIPTION = 'jobs-workers';
export const PROJECT = 'test-project';
export const HISTORY_FILE = 'history.jsonl';

export const clientIdOf = (replica: number): string => `workers-${replica}`;

export interface ReplicaSettings {
  readonly scenario: Scenario;
  readonly transport: Transport;
  readonly replica: number;
  readonly folder: string;
  readonly brokerPort: number;
  readonly storeUrl: string | undefined;
}

export interface StoppingSettings {
  readonly transport: Transport;
  readonly brokerPort: number;
  readonly isHybrid: boolean;
}
