import type { Headers } from '../../core/delivery.js';
import type { ConnectionOptions } from '../connection/connection-options.js';
import type { RedisRetryStore } from '../stores/redis/redis-store.js';

/** How to reach a service's retry store. With a `retryStore`, only `drain` needs the `url`. */
export interface OperationsOptions extends Partial<ConnectionOptions> {
  /** The service's `group`, or else its `clientId`. */
  service?: string;
  /** In place of `service`, for one that sets its own. */
  storePrefix?: string;
  /** Default: the retained store at `url`. */
  retryStore?: RedisRetryStore;
  /** Told of each record that is left out because it cannot be read. */
  onWarning?: (warning: Error) => void;
}

export interface Selection {
  handler?: string;
  /** Told how many have been done so far. */
  onProgress?(count: number): void;
}

export interface DrainOptions {
  /** The session's filters. MQTT 5 finds a busy one by itself; name them to be sure, and always on MQTT 3.1.1. */
  filters?: readonly string[];
  onProgress?(count: number): void;
}

interface Summary {
  readonly id: string;
  /** The `delivery.id`. */
  readonly messageId: string;
  readonly handler: string;
  readonly topic: string;
  /** The deliveries that it has had. */
  readonly attempts: number;
  readonly bytes: number;
}

export interface WaitingSummary extends Summary {
  /** The client id that holds it. */
  readonly owner: string;
  readonly dueAt: Date;
}

export interface DeadLetterSummary extends Summary {
  readonly reason: string;
  readonly deadAt: Date;
}

export interface ShelvedMessage extends DeadLetterSummary {
  readonly headers: Headers;
  readonly contentType: string | undefined;
  readonly firstReceivedAt: Date;
  readonly body: Buffer;
}
