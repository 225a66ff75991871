import { z } from 'zod';
import type { HandlerIdentity, HandlerOptions, ServerOptions } from '../core/options/handler-options.js';
import { checkOptions, countOption, moduleShape, option } from '../core/options/schemas.js';
import type { PublisherOptions } from '../nest/publisher.js';
import { type Runtime, systemRuntime } from '../core/runtime.js';
import { readSharedStore, type SharedRetryStore, type StoreLimitOptions, storeLimitsShape } from '../store/options.js';
import type { ConnectionOptions } from './connection/connection-options.js';
import { connectionShape, endpointOf } from './connection/options.js';
import type { MqttDelivery } from './delivery.js';
import { handlerDefaultsShape, topicOption } from './handler-settings.js';
import type { MqttSettings } from './settings.js';

/** Options that an MQTT handler takes. On the server, each is the default for its handlers. */
export interface MqttHandlerDefaults extends HandlerOptions<MqttDelivery> {
  /** The subscription's QoS. A QoS 2 publish arrives at 1. Default 1. */
  qos?: 0 | 1;
  /** Makes the subscription a shared one, so that replicas split its messages. `false` opts out. Default: none. */
  group?: string | false;
  /** `'skip'` ignores the retained messages that a broker replays to a subscriber. Default `'deliver'`. */
  retained?: 'deliver' | 'skip';
  /**
   * Where the copy of a retry is published: `true` for the topic that the message came on, a topic, or `false` for
   * nowhere. Default: `true` on a topic with no `group`, otherwise `false`. Always `false` on MQTT 3.1.1.
   */
  retryTopic?: boolean | string;
}

export interface MqttHandlerOverrides extends MqttHandlerDefaults {
  /** The topic or filter to subscribe to, where the pattern is only a name. Default: the pattern. */
  topic?: string;
}

export interface MqttHandlerOptions extends MqttHandlerOverrides, HandlerIdentity {}

export interface MqttConsumerOptions extends StoreLimitOptions {
  /** `'ephemeral'` suits a client id that never returns: a graceful stop ends the session. Default `'persistent'`. */
  session?: 'persistent' | 'ephemeral';
  /** Where waiting retries and shelved dead letters are kept. Default `'retained'`. */
  retryStore?: 'retained' | 'memory' | SharedRetryStore;
  /** Names this service's part of the store. Default `nestjs-outcomes/<group or clientId>`. */
  storePrefix?: string;
  /** Bytes of waiting retries, where they wait in memory: in the retained store and `'memory'`. Default 512 MiB. */
  maxPendingBytes?: number;
  /** Bytes of messages received and not yet settled. At the limit, reading pauses. Default 128 MiB. */
  maxQueuedBytes?: number;
}

/** The options of `MqttModule`, `MqttServer` and `MqttPublisher`. */
export interface MqttOptions
  extends
    ConnectionOptions,
    MqttConsumerOptions,
    MqttHandlerDefaults,
    ServerOptions<MqttHandlerOverrides>,
    PublisherOptions {}

const MEBIBYTE = 1024 * 1024;

const shape = {
  ...connectionShape,
  ...handlerDefaultsShape,
  ...moduleShape,
  session: z.enum(['persistent', 'ephemeral'], "give 'persistent' or 'ephemeral'").default('persistent'),
  ...storeLimitsShape,
  retryStore: option("'retained', 'memory', new RedisRetryStore(client) or new PostgresRetryStore(pool)", (value) =>
    value === 'retained' || value === 'memory' ? value : readSharedStore(value),
  ).default('retained'),
  storePrefix: topicOption.optional(),
  maxPendingBytes: countOption().default(512 * MEBIBYTE),
  maxQueuedBytes: countOption().default(128 * MEBIBYTE),
};

/** The settings for a module's options, or a `ConfigurationError`. */
export function checkMqttOptions(options: MqttOptions, runtime: Runtime = systemRuntime): MqttSettings {
  const settings = checkOptions(shape, options, { of: 'MqttModule' });
  return { ...settings, endpoint: endpointOf(settings, runtime) };
}
