import { ConfigurationError } from '../../../core/errors.js';
import { DurableStore } from '../durable-store.js';
import { RedisBackend, type RedisClient } from './redis-backend.js';

/** Keeps waiting retries and the dead shelf in Redis, with atomic claims. It serves one `MqttServer`. */
export class RedisRetryStore extends DurableStore {
  /** `client` is an ioredis `Redis` or `Cluster`, which stays yours to close. */
  constructor(readonly client: RedisClient) {
    if (typeof client?.callBuffer !== 'function') {
      throw new ConfigurationError("RedisRetryStore needs a client of 'ioredis', such as new Redis(url).");
    }
    super(new RedisBackend(client));
  }
}
