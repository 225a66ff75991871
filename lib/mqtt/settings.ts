import type { HandlerSettings } from '../core/options/handler-options.js';
import type { ModuleSettings } from '../core/transport.js';
import type { SharedRetryStore, StoreLimits } from '../store/options.js';
import type { Endpoint } from './connection/endpoint.js';

/** A module's options, checked, with defaults filled in and durations in milliseconds. */
export interface MqttSettings extends ModuleSettings, StoreLimits {
  readonly endpoint: Endpoint;
  readonly clientId?: string;
  readonly group?: string | false;
  readonly session: 'persistent' | 'ephemeral';
  readonly retryStore: 'retained' | 'memory' | SharedRetryStore;
  readonly storePrefix?: string;
  readonly maxQueuedBytes: number;
}

export interface MqttHandlerSettings extends HandlerSettings {
  /** The topic or filter, without a `$share` prefix. */
  readonly topic: string;
  readonly qos: 0 | 1;
  readonly group: string | undefined;
  readonly retained: 'deliver' | 'skip';
  readonly retryTopic: boolean | string;
}
