import { ConfigurationError } from '../../core/errors.js';
import { DatabaseStore, type Timing } from '../database-store.js';
import type { Store } from '../store.js';
import { NEW_STORE } from '../token.js';
import { RedisDatabase } from './redis-database.js';

/** What the store needs of an ioredis `Redis` or `Cluster`. */
export interface RedisClient {
  pipeline(): { callBuffer(command: string, args: (string | Buffer | number)[]): { exec(): Promise<unknown> } };
}

/** Keeps waiting retries and dead letters in Redis, for any number of servers on either broker. */
export class RedisRetryStore {
  /** `client` is an ioredis `Redis` or `Cluster`, which stays yours to close. */
  constructor(readonly client: RedisClient) {
    if (typeof client?.pipeline !== 'function') {
      throw new ConfigurationError("RedisRetryStore needs a client of 'ioredis', such as new Redis(url).");
    }
  }

  /** @internal */
  [NEW_STORE](timing?: Timing): Store {
    return new DatabaseStore('Redis', (context) => new RedisDatabase(this.client, context), timing);
  }
}
