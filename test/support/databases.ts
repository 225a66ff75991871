import { findPostgres, startPostgres } from './postgres.js';
import { findRedis, startRedis } from './redis.js';
import { sleep } from './wait.js';

export type DatabaseName = 'redis' | 'postgres';

export const INSTALLED_DATABASES: DatabaseName[] = [
  ...(findRedis() ? (['redis'] as const) : []),
  ...(findPostgres() ? (['postgres'] as const) : []),
];

/** A server for a retry store. */
export interface Database {
  readonly url: string;
  /** Goes away for a while, and comes back with its data. */
  restart?(outage: number): Promise<void>;
  stop(): Promise<unknown>;
}

export async function startDatabase(name: DatabaseName): Promise<Database> {
  if (name === 'redis') return startRedis();
  const { url, start, stop, remove } = await startPostgres();
  return {
    url,
    stop: remove,
    restart: (outage) =>
      stop()
        .then(() => sleep(outage))
        .then(start),
  };
}
