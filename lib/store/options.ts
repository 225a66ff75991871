import { countOption } from '../core/options/schemas.js';
import type { Runtime } from '../core/runtime.js';
import type { PostgresRetryStore } from './postgres/postgres-retry-store.js';
import type { RedisRetryStore } from './redis/redis-retry-store.js';
import type { StoreConnector, StoreFactory } from './store.js';
import { NEW_STORE } from './token.js';

/** A store that all replicas share, on either broker. */
export type SharedRetryStore = RedisRetryStore | PostgresRetryStore;

export interface StoreLimitOptions {
  /** Waiting retries. At the limit, a message that needs another stays unacknowledged. Default 10,000,000 in Redis and PostgreSQL, otherwise 100,000. */
  maxPending?: number;
  /** Bytes of dead letters. At the limit, further ones wait among the retries. Default 1 GiB. */
  maxShelfBytes?: number;
}

export interface StoreLimits {
  readonly maxPending?: number;
  readonly maxPendingBytes?: number;
  readonly maxShelfBytes: number;
}

/** @internal */
export const storeLimitsShape = {
  maxPending: countOption().optional(),
  maxShelfBytes: countOption().default(1024 ** 3),
};

/** @internal */
export function readSharedStore(value: unknown): SharedRetryStore | undefined {
  const store = value as SharedRetryStore | null | undefined;
  return typeof store?.[NEW_STORE] === 'function' ? store : undefined;
}

/** @internal */
export function factoryOf(retryStore: SharedRetryStore, { connectors }: Runtime): StoreFactory {
  return (connectors?.store as StoreConnector | undefined)?.(retryStore) ?? (() => retryStore[NEW_STORE]());
}
