import type { DatabaseContext } from '../database.js';
import { queueOf, safeName } from '../names.js';
import { decodeLetter, decodeRetry, encodeSummary, type Entry, readEntries } from '../record-format.js';
import type { RetryRecord } from '../record.js';
import type { Keyspace } from './keyspace.js';
import { INDEX, TAKE_OVER, UNMARK } from './scripts.js';

/** The mark of an owner that has left. One that has not changed for `SILENCE` is that of an owner that has died. */
const FREE = 'free';
const SILENCE = 30_000;
/** How long an owner that was only cut off can still learn that a record was taken from it. */
const RECEIPT_SECONDS = 7 * 24 * 3600;

/**
 * What release 0.1 keeps in Redis: a hash of records for each owner, the owners' marks, and letters with no summaries.
 * Its replicas may still be running, and keep their records for as long as they do.
 */
export class FirstLayout {
  private marks = new Map<string, { mark: string; takeAt: number }>();
  /** The owner of each record that `list` has given. */
  private readonly listed = new Map<string, string>();

  constructor(
    private readonly keys: Keyspace,
    private readonly context: DatabaseContext,
  ) {}

  async exists(): Promise<boolean> {
    return (await Promise.all(['owners', 'dead'].map((key) => this.keys.call<number>('exists', key)))).includes(1);
  }

  /** Takes over the records of each owner that has left or died, or that this replica is the successor of. */
  async migrate(): Promise<void> {
    const { clock, member } = this.context;
    const before = this.marks;
    const marks = await this.keys.readAll('owners', await this.keys.names('hkeys', 'owners'));
    this.marks = new Map();
    for (const { id: owner, bytes } of marks) {
      const mark = String(bytes);
      const isGone = mark === FREE || (owner === safeName(member?.replica ?? '') && !before.has(owner));
      const known = before.get(owner);
      this.marks.set(owner, known?.mark === mark ? known : { mark, takeAt: clock.elapsed() + (isGone ? 0 : SILENCE) });
    }
    for (const [owner, state] of this.marks) {
      if (state.takeAt > clock.elapsed()) continue;
      for await (const page of this.recordsOf(owner)) {
        const records = readEntries(page, decodeRetry, this.context.report);
        await Promise.all(records.map((record) => this.takeOver(owner, record.id, record)));
      }
      await this.keys.run(UNMARK, ['owners', `waiting/${owner}`], [owner, state.mark]);
      // For records that could not be read.
      state.takeAt = clock.elapsed() + SILENCE;
    }
  }

  async *list(): AsyncIterable<Entry[]> {
    for (const owner of await this.keys.names('hkeys', 'owners')) {
      for await (const page of this.recordsOf(owner)) {
        for (const { id } of page) this.listed.set(id, owner);
        yield page;
      }
    }
  }

  /** Those of them that `list` has given. */
  async remove(ids: readonly string[]): Promise<void> {
    const owned = ids.filter((id) => this.listed.has(id));
    await Promise.all(owned.map((id) => this.takeOver(this.listed.get(id) as string, id)));
  }

  /** Gives each letter that has no summary one, and yields those. */
  async *summarise(): AsyncIterable<Entry[]> {
    const known = new Set(await this.keys.names('hkeys', 'shelf'));
    const ids = (await this.keys.names('hkeys', 'dead')).filter((id) => !known.has(id));
    for await (const page of this.keys.read('dead', ids)) {
      const summaries = readEntries(page, decodeLetter, this.context.report).map((letter) => {
        return { id: letter.id, bytes: Buffer.from(encodeSummary(letter)) };
      });
      await this.keys.run(
        INDEX,
        ['dead', 'shelf'],
        summaries.flatMap(({ id, bytes }) => [id, bytes]),
      );
      yield summaries;
    }
  }

  private async *recordsOf(owner: string): AsyncIterable<Entry[]> {
    yield* this.keys.read(`waiting/${owner}`, await this.keys.names('hkeys', `waiting/${owner}`));
  }

  private takeOver(owner: string, id: string, record?: RetryRecord): Promise<void> {
    const queue = record ? queueOf(record) : '';
    const keys = [`waiting/${owner}`, `moved:${id}`, 'records', `due/${queue}`, 'queues'];
    const place = record ? [queue, record.dueAt - this.context.clock.now()] : [];
    return this.keys.run(TAKE_OVER, keys, [id, RECEIPT_SECONDS, ...place]);
  }
}
