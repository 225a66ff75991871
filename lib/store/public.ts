export type { DeadLetterSummary, Selection, ShelvedMessage, WaitingSummary } from './operation-types.js';
export { PostgresRetryStore, type PostgresRetryStoreOptions } from './postgres/postgres-retry-store.js';
export { RedisRetryStore } from './redis/redis-retry-store.js';
