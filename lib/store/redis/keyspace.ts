import type { CallGuard } from '../call-guard.js';
import type { Entry } from '../record-format.js';
import { inPages, PAGE } from '../store.js';
import type { RedisClient } from './redis-retry-store.js';
import { READ } from './scripts.js';

export type Argument = string | Buffer | number;

/** One service's keys, by their short names. They share a hash tag, so that a cluster has them on one node. */
export class Keyspace {
  constructor(
    private readonly client: RedisClient,
    private readonly prefix: string,
    private readonly guard: CallGuard,
  ) {}

  call<Reply>(command: string, key: string, ...args: Argument[]): Promise<Reply> {
    return this.send(command, [this.nameOf(key), ...args]);
  }

  run<Reply>(
    script: string,
    keys: readonly string[],
    args: readonly Argument[] = [],
    late?: (reply: Reply) => unknown,
  ): Promise<Reply> {
    return this.send('eval', [script, keys.length, ...keys.map((key) => this.nameOf(key)), ...args], late);
  }

  async names(command: 'hkeys' | 'smembers', key: string): Promise<string[]> {
    return (await this.call<Buffer[]>(command, key)).map(String);
  }

  /** Those of a hash's fields that are there, in pages. */
  async *read(key: string, ids: readonly string[]): AsyncIterable<Entry[]> {
    for (const left of inPages(ids)) {
      while (left.length > 0) {
        const values = await this.run<(Buffer | null)[]>(READ, [key], [PAGE.bytes, ...left]);
        const read = left.splice(0, values.length);
        yield values.flatMap((bytes, index) => (bytes ? [{ id: read[index], bytes }] : []));
      }
    }
  }

  async readAll(key: string, ids: readonly string[]): Promise<Entry[]> {
    const entries: Entry[] = [];
    for await (const page of this.read(key, ids)) entries.push(...page);
    return entries;
  }

  private nameOf(key: string): string {
    return `{${this.prefix}}:${key}`;
  }

  /** In a pipeline of its own, since `callBuffer` on a client of ioredis 5 with `enableAutoPipelining` ends the process. */
  private send<Reply>(command: string, args: Argument[], late?: (reply: Reply) => unknown): Promise<Reply> {
    const replies = this.client.pipeline().callBuffer(command, args).exec();
    return this.guard.bound(
      replies.then((all) => {
        const [[error, reply]] = all as [Error | null, Reply][];
        if (error?.name === 'MaxRetriesPerRequestError') throw new Error('the client cannot connect to Redis');
        return error ? Promise.reject(error) : reply;
      }),
      late,
    );
  }
}

export function entriesOf(fields: readonly Buffer[]): Entry[] {
  return fields.flatMap((field, index) => (index % 2 === 0 ? [{ id: String(field), bytes: fields[index + 1] }] : []));
}
