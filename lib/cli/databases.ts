import type { Redis } from 'ioredis';
import { describeError, OutcomesError } from '../core/errors.js';
import type { SharedRetryStore } from '../store/options.js';
import { PostgresRetryStore } from '../store/postgres/postgres-retry-store.js';
import { RedisRetryStore } from '../store/redis/redis-retry-store.js';
import { type Flags, UsageError } from './invocation.js';

const SCHEMES = { redis: /^rediss?:\/\//, postgres: /^postgres(ql)?:\/\// };

export interface Connected {
  readonly retryStore: SharedRetryStore;
  disconnect(): unknown;
}

/** Undefined where the flags name no database. */
export async function connectDatabase(flags: Flags, env: NodeJS.ProcessEnv): Promise<Connected | undefined> {
  const urlOf = (flag: keyof typeof SCHEMES, variable: string): string => {
    const url = flags[flag] === 'env' ? env[variable] : flags[flag];
    // A client would take other text for a path or a host, and quote it with its password.
    if (url && SCHEMES[flag].test(url)) return url;
    throw new UsageError(`Give --${flag} a URL that begins ${flag}://, or 'env' with such a URL in ${variable}.`);
  };
  if (flags.redis !== undefined && flags.postgres !== undefined)
    throw new UsageError('Give --redis or --postgres, not both.');
  if (flags.redis !== undefined) return connectRedis(urlOf('redis', 'REDIS_URL'), flags['key-prefix']);
  return flags.postgres === undefined ? undefined : connectPostgres(urlOf('postgres', 'DATABASE_URL'), flags.table);
}

/** The URL may be that of any node of a cluster. */
async function connectRedis(url: string, keyPrefix = ''): Promise<Connected> {
  const { Cluster, Redis: Client } = await import('ioredis').catch(missing('--redis', 'ioredis'));
  const node = await connected(new Client(url, { keyPrefix, lazyConnect: true, retryStrategy: () => null }));
  const isCluster = (await node.info('cluster').catch(() => '')).includes('cluster_enabled:1');
  if (!isCluster) return { retryStore: new RedisRetryStore(node), disconnect: () => node.disconnect() };
  node.disconnect();
  const { host, port, username, password, tls } = node.options;
  const options = {
    keyPrefix,
    lazyConnect: true,
    clusterRetryStrategy: () => null,
    redisOptions: { username, password, tls },
  };
  const cluster = await connected(new Cluster([{ host, port }], options));
  return { retryStore: new RedisRetryStore(cluster), disconnect: () => cluster.disconnect() };
}

async function connected<Client extends Pick<Redis, 'connect' | 'disconnect'> & NodeJS.EventEmitter>(
  client: Client,
): Promise<Client> {
  let cause: unknown;
  client.on('error', (error) => (cause ??= error));
  await client.connect().catch((error: unknown) => (cause ??= error));
  // A database number that is refused is only emitted, and the client goes on in database 0.
  if (cause === undefined) return client;
  client.disconnect();
  throw new OutcomesError('CONNECTION_FAILED', `Cannot connect to Redis: ${describeError(cause)}`);
}

async function connectPostgres(connectionString: string, table: string | undefined): Promise<Connected> {
  const { default: pg } = await import('pg').catch(missing('--postgres', 'pg'));
  const pool = new pg.Pool({ connectionString, connectionTimeoutMillis: 10_000 });
  return { retryStore: new PostgresRetryStore(pool, { table }), disconnect: () => pool.end() };
}

function missing(flag: string, name: string): (cause: unknown) => never {
  return (cause) => {
    throw new OutcomesError('MISSING_LIBRARY', `${flag} needs the '${name}' package: run npm install ${name}.`, {
      cause,
    });
  };
}
