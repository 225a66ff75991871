/*
 * A row's key is its service, its kind and its id. Each statement finds rows by the key alone, or by the index alone, so
 * that its plan stays cheap when the table has grown faster than its statistics. Times are in milliseconds from now.
 */

const fromNow = (ms: string): string => `now() + ${ms} * interval '1 millisecond'`;
const until = (time: string): string => `(extract(epoch FROM ${time} - now()) * 1000)::float8`;

export type Statements = Record<
  'create' | 'identify' | 'write' | 'claim' | 'extend' | 'survey' | 'count' | 'list' | 'read' | 'remove' | 'beat',
  string
>;

export function statementsFor(name: string): Statements {
  const parts = name.split('.');
  const table = parts.map((part) => `"${part}"`).join('.');
  return {
    // Under the lock, since two replicas that create a table together would clash.
    create: `
      SELECT pg_advisory_xact_lock(hashtext('${name}'));
      CREATE TABLE IF NOT EXISTS ${table} (
        key text COLLATE "C" PRIMARY KEY,
        service text COLLATE "C" NOT NULL,
        queue text COLLATE "C",
        due timestamptz NOT NULL,
        is_held boolean NOT NULL DEFAULT false,
        summary bytea,
        record bytea
      );
      CREATE INDEX IF NOT EXISTS "${parts.at(-1)}_due" ON ${table} (service, queue, due) WHERE queue IS NOT NULL`,

    /** key, service, identity */
    identify: `
      INSERT INTO ${table} (key, service, due, summary) VALUES ($1, $2, now(), $3)
      ON CONFLICT (key) DO UPDATE SET summary = excluded.summary`,

    /** service, the keys to remove, and the new rows by column */
    write: `
      WITH removed AS (DELETE FROM ${table} WHERE key = ANY($2::text[]))
      INSERT INTO ${table} (key, service, queue, due, is_held, summary, record)
      SELECT key, $1, queue, ${fromNow('due_in')}, is_held, summary, substring($9::bytea FROM start FOR length)
      FROM unnest($3::text[], $4::text[], $5::float8[], $6::boolean[], $7::bytea[], $8::int[], $10::int[])
        AS given (key, queue, due_in, is_held, summary, start, length)
      ON CONFLICT (key) DO NOTHING`,

    /**
     * service, queue, within, count, bytes, lease. Each key comes twice, with its record and with its due time, as a join
     * of the two could be planned as a nested loop. The row without a key says when the next is due.
     */
    claim: `
      WITH locked AS (
        SELECT key, due, octet_length(record) AS size FROM ${table}
        WHERE service = $1 AND queue = $2 AND due <= ${fromNow('$3::float8')} AND (NOT is_held OR due <= now())
        ORDER BY due LIMIT $4 FOR UPDATE SKIP LOCKED
      ), fitting AS (
        SELECT key, due FROM (SELECT key, due, sum(size) OVER (ORDER BY due, key) - size AS before FROM locked) sized
        WHERE before < $5
      ), claimed AS (
        UPDATE ${table} SET due = ${fromNow('$6::float8')}, is_held = true
        WHERE key = ANY(ARRAY(SELECT key FROM fitting)) RETURNING key, record
      )
      SELECT key, record, NULL::float8 AS due_in FROM claimed
      UNION ALL SELECT key, NULL, ${until('due')} FROM fitting
      UNION ALL (
        SELECT NULL, NULL, ${until('due')} FROM ${table} WHERE service = $1 AND queue = $2
        ORDER BY due OFFSET (SELECT count(*) FROM fitting) LIMIT 1
      )`,

    /** keys, lease. It skips a row that is being removed, as two statements that wait for each other's rows deadlock. */
    extend: `
      UPDATE ${table} SET due = ${fromNow('$2::float8')}, is_held = $2::float8 > 0
      WHERE key = ANY(ARRAY(SELECT key FROM ${table} WHERE key = ANY($1::text[]) AND is_held FOR UPDATE SKIP LOCKED))`,

    /** service. It steps through the index from one queue to the next. */
    survey: `
      WITH RECURSIVE firsts AS (
        (SELECT queue, due FROM ${table} WHERE service = $1 AND queue IS NOT NULL ORDER BY queue, due LIMIT 1)
        UNION ALL
        SELECT next.* FROM firsts, LATERAL (
          SELECT queue, due FROM ${table} WHERE service = $1 AND queue > firsts.queue ORDER BY queue, due LIMIT 1
        ) next
      )
      SELECT queue, ${until('due')} AS due_in FROM firsts`,

    /** service */
    count: `
      SELECT queue, count(*)::float8 AS total, (count(*) FILTER (WHERE is_held AND due > now()))::float8 AS held
      FROM ${table} WHERE service = $1 AND queue IS NOT NULL GROUP BY queue`,

    /** the key to go on after, the key to end before, count, bytes, whether records or summaries are wanted */
    list: `
      SELECT key, is_held, CASE WHEN $5 THEN record ELSE summary END AS bytes FROM (
        SELECT *, sum(size) OVER (ORDER BY key) - size AS before FROM (
          SELECT key, is_held AND due > now() AS is_held, summary, record,
            CASE WHEN $5 THEN octet_length(record) ELSE octet_length(summary) END AS size
          FROM ${table} WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3
        ) page
      ) sized WHERE before < $4 ORDER BY key`,

    /** keys */
    read: `SELECT key, summary, record FROM ${table} WHERE key = ANY($1::text[])`,

    /** keys */
    remove: `DELETE FROM ${table} WHERE key = ANY($1::text[])`,

    /** key, service, note, and the keys between which the lives lie */
    beat: `
      WITH beaten AS (
        INSERT INTO ${table} AS life (key, service, due, summary) VALUES ($1, $2, now(), coalesce($3::bytea, ''))
        ON CONFLICT (key) DO UPDATE SET due = now(), summary = coalesce($3::bytea, life.summary)
      )
      SELECT key, summary, -${until('due')} AS silent_for FROM ${table} WHERE key > $4 AND key < $5`,
  };
}
