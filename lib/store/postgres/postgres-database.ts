import { CALL_TIMEOUT } from '../call-guard.js';
import type { Counts, Database, DatabaseContext, Key, Life, Rows, Survey } from '../database.js';
import type { Entry } from '../record-format.js';
import { PAGE } from '../store.js';
import type { PostgresPool, PostgresRetryStoreOptions } from './postgres-retry-store.js';
import { type Statements, statementsFor } from './statements.js';

type Kind = 'service' | 'waiting' | 'dead' | 'life';

/** Sorts after every id. */
const END = '\x7f';
const ignore = (): void => undefined;
/** The open databases on each pool, which share one listener. */
const poolUsers = new WeakMap<PostgresPool, number>();

/** Keeps a service's records, letters and lives as rows of one table. */
export class PostgresDatabase implements Database {
  private readonly sql: Statements;
  /** The prefix, with no space in it. */
  private readonly service: string;

  constructor(
    private readonly pool: PostgresPool,
    private readonly settings: Required<PostgresRetryStoreOptions>,
    private readonly context: DatabaseContext,
  ) {
    this.sql = statementsFor(settings.table);
    this.service = context.prefix.replaceAll(' ', '+');
    // A pool emits the error of an idle connection, as at a restart, which would end a process that has no listener.
    if (this.countUser(1) === 1) pool.on('error', ignore);
  }

  async prepare(): Promise<void> {
    const { table, createTable } = this.settings;
    const quoted = table.replace(/\w+/g, '"$&"');
    if ((await this.query('SELECT 1 WHERE to_regclass($1) IS NOT NULL', quoted)).length > 0) return;
    if (!this.context.member) throw new Error(`it has no table '${table}'. Check the database and the table's name.`);
    if (!createTable) throw new Error(`it has no table '${table}'. Create it as the docs show, or allow createTable.`);
    await this.query(this.sql.create);
  }

  async identity(): Promise<string | undefined> {
    const rows = await this.query<{ summary: Buffer }>(this.sql.read, [this.keyOf('service')]);
    return rows.at(0)?.summary.toString();
  }

  async setIdentity(identity: string): Promise<void> {
    await this.query(this.sql.identify, this.keyOf('service'), this.service, Buffer.from(identity));
  }

  async write({ put, shelve, remove, unshelve }: Rows): Promise<void> {
    const gone = [
      ...remove.map(({ id }) => this.keyOf('waiting', id)),
      ...unshelve.map((id) => this.keyOf('dead', id)),
    ];
    const rows = [
      ...put.map((row) => ({ ...row, key: this.keyOf('waiting', row.id), summary: null })),
      ...shelve.map(({ id, bytes, summary }) => {
        return {
          key: this.keyOf('dead', id),
          queue: null,
          dueIn: 0,
          isHeld: false,
          summary: Buffer.from(summary),
          bytes,
        };
      }),
    ];
    const columns = (['key', 'queue', 'dueIn', 'isHeld', 'summary'] as const).map((name) =>
      rows.map((row) => row[name]),
    );
    // The records go as one value, which pg sends as it is. In an array it would spell each out in hex.
    const lengths = rows.map(({ bytes }) => bytes.length);
    let end = 1;
    const starts = lengths.map((length) => (end += length) - length);
    const records = Buffer.concat(rows.map(({ bytes }) => bytes));
    await this.query(this.sql.write, this.service, gone, ...columns, starts, records, lengths);
  }

  async claim(queue: string, within: number, count: number, lease: number): ReturnType<Database['claim']> {
    type Found = { key: string | null; record: Buffer | null; due_in: number };
    const giveBack = (rows: Found[]): Promise<unknown> =>
      this.query(
        this.sql.extend,
        rows.map(({ key }) => key),
        0,
      );
    const claimed = this.send<Found>(this.sql.claim, [this.service, queue, within, count, PAGE.bytes, lease]);
    const rows = await this.context.guard.bound(claimed, giveBack);
    const times = new Map(rows.filter(({ record }) => !record).map(({ key, due_in }) => [key, Number(due_in)]));
    const entries = rows
      .filter(({ record }) => record)
      .sort((a, b) => (times.get(a.key) as number) - (times.get(b.key) as number))
      .map(({ key, record }) => ({ id: idOf(key as string), bytes: record as Buffer }));
    return { entries, nextIn: times.get(null) ?? Infinity };
  }

  async extend(keys: readonly Key[], lease: number): Promise<void> {
    await this.query(
      this.sql.extend,
      keys.map(({ id }) => this.keyOf('waiting', id)),
      lease,
    );
  }

  async survey(): Promise<Survey> {
    const rows = await this.query<{ queue: string; due_in: number }>(this.sql.survey, this.service);
    return { firstIn: new Map(rows.map(({ queue, due_in }) => [queue, Number(due_in)])) };
  }

  async count(): Promise<Map<string, Counts>> {
    const rows = await this.query<{ queue: string; total: number; held: number }>(this.sql.count, this.service);
    return new Map(rows.map(({ queue, total, held }) => [queue, { waiting: total - held, held: Number(held) }]));
  }

  list(): AsyncIterable<(Entry & { isHeld: boolean })[]> {
    return this.pages('waiting');
  }

  summaries(): AsyncIterable<Entry[]> {
    return this.pages('dead');
  }

  async readLetters(ids: readonly string[]): Promise<Entry[]> {
    const rows = await this.query<{ key: string; record: Buffer }>(
      this.sql.read,
      ids.map((id) => this.keyOf('dead', id)),
    );
    return rows.map(({ key, record }) => ({ id: idOf(key), bytes: record }));
  }

  async beat(id: string, note?: string): Promise<Life[]> {
    const values = [this.keyOf('life', id), this.service, note === undefined ? null : Buffer.from(note)];
    type Found = { key: string; summary: Buffer; silent_for: number };
    const rows = await this.query<Found>(this.sql.beat, ...values, this.keyOf('life'), this.keyOf('life', END));
    return rows.map(({ key, summary, silent_for }) => ({
      id: idOf(key),
      note: String(summary),
      silentFor: Number(silent_for),
    }));
  }

  async endLives(ids: readonly string[]): Promise<void> {
    await this.query(
      this.sql.remove,
      ids.map((id) => this.keyOf('life', id)),
    );
  }

  close(): void {
    if (this.countUser(-1) === 0) this.pool.off('error', ignore);
  }

  private async *pages(kind: Kind): AsyncIterable<(Entry & { isHeld: boolean })[]> {
    for (let after = this.keyOf(kind); ;) {
      const values = [after, this.keyOf(kind, END), PAGE.count, PAGE.bytes, kind === 'waiting'];
      const rows = await this.query<{ key: string; is_held: boolean; bytes: Buffer }>(this.sql.list, ...values);
      if (rows.length === 0) return;
      after = rows[rows.length - 1].key;
      yield rows.map(({ key, is_held, bytes }) => ({ id: idOf(key), isHeld: is_held, bytes }));
    }
  }

  private keyOf(kind: Kind, id = ''): string {
    return `${this.service} ${kind} ${id}`;
  }

  private countUser(change: 1 | -1): number {
    const count = (poolUsers.get(this.pool) ?? 0) + change;
    poolUsers.set(this.pool, count);
    return count;
  }

  private query<Row>(text: string, ...values: unknown[]): Promise<Row[]> {
    return this.context.guard.bound(this.send<Row>(text, values));
  }

  /** At its `query_timeout` the pool discards the connection, which may be one that will never answer. */
  private async send<Row>(text: string, values: unknown[]): Promise<Row[]> {
    const query = { text, values, query_timeout: CALL_TIMEOUT };
    return (await this.pool.query(query)).rows as Row[];
  }
}

function idOf(key: string): string {
  return key.slice(key.lastIndexOf(' ') + 1);
}
