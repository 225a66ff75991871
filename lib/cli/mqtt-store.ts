import { readFileSync } from 'node:fs';
import { describeError, OutcomesError } from '../core/errors.js';
import { StoreOperations } from '../mqtt/operations/store-operations.js';
import { RedisRetryStore } from '../mqtt/stores/redis/redis-store.js';
import { type Invocation, UsageError } from './invocation.js';

/** Connects to the store that the flags and the environment name, for as long as `work` takes. */
export async function withStore(
  { command, flags }: Invocation,
  env: NodeJS.ProcessEnv,
  onWarning: (warning: Error) => void,
  work: (store: StoreOperations) => Promise<void>,
): Promise<void> {
  const { service, 'store-prefix': storePrefix, url = env.MQTT_URL } = flags;
  const redisUrl = flags.redis === 'env' ? (env.REDIS_URL ?? '') : flags.redis;
  if (!service && !storePrefix) throw new UsageError("Give --service: the service's group, or else its client id.");
  if (!url && (!redisUrl || command === 'drain')) throw new UsageError('Give --url, or set MQTT_URL.');
  if (redisUrl === '') throw new UsageError('Give --redis a URL, or set REDIS_URL.');
  const file = (path: string | undefined): Buffer | undefined => (path === undefined ? undefined : readFileSync(path));
  const redis = redisUrl === undefined ? undefined : await connectRedis(redisUrl);
  try {
    const store = await StoreOperations.open({
      url,
      service,
      storePrefix,
      onWarning,
      retryStore: redis && new RedisRetryStore(redis),
      username: flags.username ?? env.MQTT_USERNAME,
      password: env.MQTT_PASSWORD,
      ca: file(flags.ca),
      cert: file(flags.cert),
      key: file(flags.key),
      protocolVersion: Number(flags['protocol-version'] ?? 5) as 4 | 5,
    });
    await work(store).finally(() => store.close());
  } finally {
    redis?.disconnect();
  }
}

async function connectRedis(url: string): Promise<RedisRetryStore['client'] & { disconnect(): void }> {
  const { Redis } = await import('ioredis').catch((cause: unknown) => {
    throw new OutcomesError('MISSING_LIBRARY', "--redis needs the 'ioredis' package: run npm install ioredis.", {
      cause,
    });
  });
  const redis = new Redis(url, { lazyConnect: true, retryStrategy: () => null });
  let cause: unknown;
  redis.on('error', (error) => (cause = error));
  await redis.connect().catch((error: unknown) => {
    throw new OutcomesError('CONNECTION_FAILED', `Cannot connect to Redis: ${describeError(cause ?? error)}`);
  });
  return redis;
}
