import { ConfigurationError } from '../../core/errors.js';
import { checkOptions, flagOption, option } from '../../core/options/schemas.js';
import { DatabaseStore, type Timing } from '../database-store.js';
import type { Store } from '../store.js';
import { NEW_STORE } from '../token.js';
import { PostgresDatabase } from './postgres-database.js';

/** What the store needs of a `Pool` of `pg`. */
export interface PostgresPool {
  readonly totalCount: number;
  query(query: { text: string; values?: unknown[] }): Promise<{ rows: unknown[] }>;
  on(event: 'error', listener: () => void): unknown;
  off(event: 'error', listener: () => void): unknown;
}

export interface PostgresRetryStoreOptions {
  /** A name, or `schema.name`. Default `nestjs_outcomes`. */
  table?: string;
  /** Whether start-up creates the table if it is missing. Default true. */
  createTable?: boolean;
}

const shape = {
  // Short enough to leave room for the index's suffix within PostgreSQL's 63 bytes.
  table: option('name or schema.name, each of lower-case letters, digits and _, and the name at most 59', (value) =>
    typeof value === 'string' && /^([a-z_][a-z\d_]*\.)?[a-z_][a-z\d_]{0,58}$/.test(value) ? value : undefined,
  ).default('nestjs_outcomes'),
  createTable: flagOption.default(true),
};

/** Keeps waiting retries and dead letters in one PostgreSQL table, for any number of servers on either broker. */
export class PostgresRetryStore {
  private readonly settings: Required<PostgresRetryStoreOptions>;

  /** `pool` stays yours to end. */
  constructor(
    readonly pool: PostgresPool,
    options: PostgresRetryStoreOptions = {},
  ) {
    // A single client has `query` too, but never reconnects.
    if (typeof pool?.query !== 'function' || typeof pool.totalCount !== 'number') {
      throw new ConfigurationError("PostgresRetryStore needs a Pool of 'pg', such as new Pool({ connectionString }).");
    }
    this.settings = checkOptions(shape, options, { of: 'PostgresRetryStore' });
  }

  /** @internal */
  [NEW_STORE](timing?: Timing): Store {
    return new DatabaseStore(
      'PostgreSQL',
      (context) => new PostgresDatabase(this.pool, this.settings, context),
      timing,
    );
  }
}
