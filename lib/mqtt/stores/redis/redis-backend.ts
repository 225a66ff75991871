import { ClockScope } from '../../../core/clock.js';
import { describeError, OutcomesError } from '../../../core/errors.js';
import type { Area, Backend, BackendListener, Entry } from '../backend.js';
import { newRecordId } from '../record-id.js';
import type { StoreContext } from '../retry-store.js';

/** What the store needs of an ioredis `Redis` or `Cluster`. */
export interface RedisClient {
  callBuffer(command: string, args: (string | Buffer | number)[]): Promise<unknown>;
  on(event: 'ready', listener: () => void): unknown;
  off(event: 'ready', listener: () => void): unknown;
}

const POLL_INTERVAL = 1000;
const CALL_TIMEOUT = 10_000;
const PAGE_SIZE = 500;
/** How long an owner that was cut off can still learn that a record was taken from it. */
const RECEIPT_SECONDS = 7 * 24 * 3600;

/** KEYS: from, to, receipt. ARGV: id, the new area, seconds. ioredis sends it again after a lost reply. */
const MOVE = `
local bytes = redis.call('hget', KEYS[1], ARGV[1])
if not bytes then return redis.call('hexists', KEYS[2], ARGV[1]) end
redis.call('hset', KEYS[2], ARGV[1], bytes)
redis.call('hdel', KEYS[1], ARGV[1])
redis.call('set', KEYS[3], ARGV[2], 'EX', ARGV[3])
return 1`;

/** KEYS: the area, receipt. ARGV: id, the area. Its owner may have parked a record again since it was taken. */
const WAS_MOVED = `
local place = redis.call('get', KEYS[2])
if not place or place == ARGV[2] then return 0 end
redis.call('hdel', KEYS[1], ARGV[1])
return 1`;

/** Keeps each area in a hash. All keys share a hash tag, so that a cluster has them on one node. */
export class RedisBackend implements Backend {
  private clock!: ClockScope;
  private prefix = '';
  private listener!: BackendListener;
  private seen: ReadonlyMap<string, string> = new Map();
  private failure: string | undefined;
  private readonly reconnected = (): void => this.listener.reconnected();

  constructor(private readonly client: RedisClient) {}

  async open({ clock, prefix }: Omit<StoreContext, 'owner'>, listener: BackendListener): Promise<void> {
    this.clock = new ClockScope(clock);
    this.prefix = `{${prefix}}:`;
    this.listener = listener;
    try {
      const entry = { id: newRecordId(), bytes: Buffer.from('proof') };
      await this.put('waiting/~proof', entry);
      await this.move('waiting/~proof', 'waiting/~proved', entry);
      await Promise.all([this.remove('waiting/~proved', entry.id), this.call('del', this.receiptOf(entry.id))]);
    } catch (cause) {
      throw new OutcomesError('STORE_FAILED', `The Redis retry store does not work: ${describeError(cause)}`, {
        cause,
      });
    }
    this.client.on('ready', this.reconnected);
    await this.poll();
  }

  async put(area: Area, { id, bytes }: Entry): Promise<void> {
    await this.call('hset', this.prefix + area, id, bytes);
  }

  async remove(area: Area, id: string): Promise<void> {
    await this.call('hdel', this.prefix + area, id);
  }

  async get(area: Area, id: string): Promise<Entry | undefined> {
    const bytes = await this.call<Buffer | null>('hget', this.prefix + area, id);
    return bytes ? { id, bytes } : undefined;
  }

  async *scan(area: Area): AsyncIterable<Entry[]> {
    // HSCAN may give a field more than once.
    const given = new Set<string>();
    let cursor = '0';
    do {
      const [next, fields] = await this.call<[Buffer, Buffer[]]>(
        'hscan',
        this.prefix + area,
        cursor,
        'COUNT',
        PAGE_SIZE,
      );
      cursor = next.toString();
      const entries = pairsOf(fields).filter(({ id }) => !given.has(id) && given.add(id));
      yield entries;
    } while (cursor !== '0');
  }

  async move(from: Area, to: Area, { id }: Entry): Promise<boolean> {
    const keys = [this.prefix + from, this.prefix + to, this.receiptOf(id)];
    return (await this.call('eval', MOVE, keys.length, ...keys, id, to, RECEIPT_SECONDS)) === 1;
  }

  async wasMoved(area: Area, id: string): Promise<boolean> {
    return (await this.call('eval', WAS_MOVED, 2, this.prefix + area, this.receiptOf(id), id, area)) === 1;
  }

  async mark(owner: string, mark: string | undefined): Promise<void> {
    const key = `${this.prefix}owners`;
    await (mark === undefined ? this.call('hdel', key, owner) : this.call('hset', key, owner, mark));
    // So that the next poll notices if it is gone again.
    if (mark !== undefined && !this.seen.has(owner)) this.seen = new Map(this.seen).set(owner, '');
  }

  async marks(): Promise<ReadonlyMap<string, string>> {
    const marks = new Map<string, string>();
    for await (const page of this.scan('owners' as Area))
      for (const { id, bytes } of page) marks.set(id, String(bytes));
    return marks;
  }

  problem(): string | undefined {
    return this.failure;
  }

  /** The client is the user's, and stays open. */
  async close(): Promise<void> {
    this.client.off('ready', this.reconnected);
    this.clock.end();
  }

  private async poll(): Promise<void> {
    try {
      const before = this.seen;
      const marks = (this.seen = await this.marks());
      this.failure = undefined;
      for (const owner of new Set([...before.keys(), ...marks.keys()])) {
        if (before.get(owner) !== marks.get(owner)) this.listener.marked(owner, marks.get(owner));
      }
    } catch (error) {
      this.failure = `The retry store is away: ${describeError(error)}`;
    }
    this.clock.after(POLL_INTERVAL, () => void this.poll());
  }

  private receiptOf(id: string): string {
    return `${this.prefix}moved:${id}`;
  }

  /** While Redis is away, ioredis can queue a command for ever. */
  private call<Reply>(command: string, ...args: (string | Buffer | number)[]): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const timer = this.clock.after(CALL_TIMEOUT, () => reject(new Error('Redis did not answer in 10s')));
      // ioredis's errors carry the command's arguments, and so the payload.
      const failed = (error: unknown): void => reject(new Error(describeError(error)));
      void (this.client.callBuffer(command, args) as Promise<Reply>).then(resolve, failed).then(() => timer.cancel());
    });
  }
}

function pairsOf(fields: Buffer[]): Entry[] {
  return fields.flatMap((field, index) =>
    index % 2 === 0 ? [{ id: field.toString(), bytes: fields[index + 1] }] : [],
  );
}
