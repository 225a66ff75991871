/** The store for a `redis:` or `postgres:` URL. It loads only that client, as processes start many times in a run. */
export async function retryStoreAt(url) {
  if (!url) return undefined;
  const { PostgresRetryStore, RedisRetryStore } = await import('nestjs-outcomes/mqtt');
  if (url.startsWith('postgres:'))
    return new PostgresRetryStore(new (await import('pg')).Pool({ connectionString: url }));
  // The store reports its own failures.
  return new RedisRetryStore(new (await import('ioredis')).Redis(url).on('error', () => undefined));
}
