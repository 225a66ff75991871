import type { Database, DatabaseContext, Key, Life, Rows, Survey } from '../database.js';
import type { Entry } from '../record-format.js';
import { PAGE } from '../store.js';
import { FirstLayout } from './first-layout.js';
import { type Argument, entriesOf, Keyspace } from './keyspace.js';
import type { RedisClient } from './redis-retry-store.js';
import { BEAT, CLAIM, EVICTION, EXTEND, SET_IDENTITY, SUMMARIES, SURVEY, TIME, WRITE } from './scripts.js';

const WRITE_KEYS = ['records', 'dead', 'shelf', 'queues'];

const keysOf = (queue: string): string[] => [`due/${queue}`, `held/${queue}`];

/** Keeps records in a hash, and their ids in two sorted sets for each queue: by due time, and by the end of their lease. */
export class RedisDatabase implements Database {
  private readonly keys: Keyspace;
  private readonly firstLayout: FirstLayout;

  constructor(
    client: RedisClient,
    private readonly context: DatabaseContext,
  ) {
    this.keys = new Keyspace(client, context.prefix, context.guard);
    this.firstLayout = new FirstLayout(this.keys, context);
  }

  async prepare(): Promise<void> {
    const policy = String(await this.keys.run(EVICTION, ['service']));
    if (!this.context.member || !policy.startsWith('allkeys')) return;
    throw new Error(`its maxmemory-policy is ${policy}, under which it would evict records. Set it to noeviction.`);
  }

  async setIdentity(identity: string): Promise<void> {
    await this.keys.run(SET_IDENTITY, ['service'], [identity]);
  }

  async identity(): Promise<string | undefined> {
    const known = await this.keys.call<Buffer | null>('get', 'service');
    return known?.toString() ?? (!this.context.member && (await this.firstLayout.exists()) ? '' : undefined);
  }

  async write({ put, shelve, remove, unshelve }: Rows): Promise<void> {
    const queues = [...new Set([...put, ...remove].map(({ queue }) => queue))];
    const dueKey = (queue: string): number => WRITE_KEYS.length + 2 * queues.indexOf(queue) + 1;
    const args: Argument[] = [];
    for (const { id, queue } of remove) args.push('remove', id, dueKey(queue), '', '');
    for (const id of unshelve) args.push('unshelve', id, 0, '', '');
    for (const { id, queue, isHeld, dueIn, bytes } of put) args.push('put', id, dueKey(queue) + +isHeld, dueIn, bytes);
    for (const { id, summary, bytes } of shelve) args.push('shelve', id, 0, summary, bytes);
    if (put.length > 0) for (const queue of queues) args.push('queue', queue, 0, '', '');
    await this.keys.run(WRITE, [...WRITE_KEYS, ...queues.flatMap(keysOf)], args);
    await this.firstLayout.remove(remove.map(({ id }) => id));
  }

  async claim(queue: string, within: number, count: number, lease: number): ReturnType<Database['claim']> {
    const args = [within, count, PAGE.bytes, lease];
    const giveBack = ([, ...fields]: Buffer[]): Promise<void> =>
      this.extend(
        entriesOf(fields).map(({ id }) => ({ id, queue })),
        0,
      );
    const [nextIn, ...fields] = await this.keys.run<Buffer[]>(CLAIM, ['records', ...keysOf(queue)], args, giveBack);
    return { entries: entriesOf(fields), nextIn: Number(String(nextIn)) };
  }

  async extend(keys: readonly Key[], lease: number): Promise<void> {
    for (const queue of new Set(keys.map((key) => key.queue))) {
      const ids = keys.filter((key) => key.queue === queue).map(({ id }) => id);
      await this.keys.run(EXTEND, keysOf(queue), [lease, ...ids]);
    }
  }

  async survey(): Promise<Survey> {
    const queues = await this.keys.names('smembers', 'queues');
    const states = await this.keys.run<[Buffer, number, number][]>(
      SURVEY,
      ['queues', ...queues.flatMap(keysOf)],
      queues,
    );
    return {
      firstIn: new Map(states.map(([firstIn], index) => [queues[index], Number(String(firstIn))])),
      counts: new Map(states.map(([, waiting, held], index) => [queues[index], { waiting: +waiting, held: +held }])),
    };
  }

  async *list(): AsyncIterable<(Entry & { isHeld: boolean })[]> {
    for await (const page of this.firstLayout.list()) yield page.map((entry) => ({ ...entry, isHeld: false }));
    for (const key of (await this.keys.names('smembers', 'queues')).flatMap(keysOf)) {
      let cursor = '0';
      do {
        const [next, members] = await this.keys.call<[Buffer, Buffer[]]>('zscan', key, cursor, 'COUNT', PAGE.count);
        cursor = String(next);
        const now = key.startsWith('held/') ? Number(await this.keys.run(TIME, [key])) : Infinity;
        const scores = new Map(entriesOf(members).map(({ id, bytes }) => [id, Number(String(bytes))]));
        for await (const page of this.keys.read('records', [...scores.keys()])) {
          yield page.map((entry) => ({ ...entry, isHeld: (scores.get(entry.id) as number) > now }));
        }
      } while (cursor !== '0');
    }
  }

  async *summaries(): AsyncIterable<Entry[]> {
    for (let cursor = '0'; ;) {
      const reply = await this.keys.run<[Buffer, Buffer[], number]>(SUMMARIES, ['dead', 'shelf'], [cursor, PAGE.count]);
      const [next, fields, withoutSummary] = reply;
      yield entriesOf(fields);
      cursor = String(next);
      if (cursor !== '0') continue;
      if (withoutSummary > 0) yield* this.firstLayout.summarise();
      return;
    }
  }

  readLetters(ids: readonly string[]): Promise<Entry[]> {
    return this.keys.readAll('dead', ids);
  }

  async beat(id: string, note?: string): Promise<Life[]> {
    const lives = await this.keys.run<[Buffer, number, Buffer][]>(
      BEAT,
      ['lives'],
      note === undefined ? [id] : [id, note],
    );
    return lives.map(([life, silentFor, last]) => ({
      id: String(life),
      silentFor: Number(silentFor),
      note: String(last),
    }));
  }

  async endLives(ids: readonly string[]): Promise<void> {
    await this.keys.call('hdel', 'lives', ...ids);
  }

  migrate(): Promise<void> {
    return this.firstLayout.migrate();
  }
}
