import { randomUUID } from 'node:crypto';
import { sleep } from '../../core/clock.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { retryDelay } from '../../core/retry-delay.js';
import type { Area, Backend, Entry } from './backend.js';
import { decodeLetter, decodeRetry, encodeRecord } from './record-format.js';
import type { RetryRecord, ShelvedLetter, StoreContext } from './retry-store.js';

const REPEATS = 6;

/** The mark of an owner that has left, or that nobody is, whose records any replica may adopt at once. */
export const FREE = 'free';

/** A mark says who wrote it, and differs from the one before. */
export function newMark(writer: string): string {
  return `${writer} ${randomUUID()}`;
}

export function writerOf(mark: string | undefined): string | undefined {
  return mark?.split(' ')[0];
}

export function entryOf(record: RetryRecord | ShelvedLetter): Entry {
  return { id: record.id, bytes: encodeRecord(record) };
}

/** Reads and writes whole records. One that cannot be read is reported, and left as it is. */
export class Records {
  constructor(
    readonly backend: Backend,
    private readonly context: Pick<StoreContext, 'report' | 'clock'>,
  ) {}

  /** `unreadable` is told of each record that is left out. */
  waiting(owner: string, unreadable?: () => void): AsyncIterable<RetryRecord[]> {
    return this.pages(`waiting/${owner}`, decodeRetry, unreadable);
  }

  letters(): AsyncIterable<ShelvedLetter[]> {
    return this.pages('dead', decodeLetter);
  }

  /** Leaves records for whichever replica has their handler. */
  async offer(records: readonly RetryRecord[]): Promise<void> {
    if (records.length === 0) return;
    const owner = `~${randomUUID()}`;
    // Marked first, so that they are found even if this process dies half way.
    await this.repeat(() => this.backend.mark(owner, newMark(owner)));
    await Promise.all(
      records.map((record) => this.repeat(() => this.backend.put(`waiting/${owner}`, entryOf(record)))),
    );
    await this.repeat(() => this.backend.mark(owner, FREE));
  }

  /** A backend may learn a broker's size limit only from a refusal, which can end its connection too. */
  private async repeat(write: () => Promise<void>): Promise<void> {
    const { clock } = this.context;
    for (let failures = 0; failures < REPEATS; failures++) {
      try {
        return await write();
      } catch {
        await sleep(clock, retryDelay(clock, failures));
      }
    }
    await write();
  }

  private async *pages<T>(area: Area, decode: (bytes: Buffer) => T, unreadable?: () => void): AsyncIterable<T[]> {
    for await (const entries of this.backend.scan(area)) {
      yield entries.flatMap(({ id, bytes }) => {
        try {
          return [decode(bytes)];
        } catch (error) {
          const text = `The retry store's record '${area}/${id}' is left as it is: ${describeError(error)}.`;
          this.context.report(new OutcomesError('RECORD_UNREADABLE', text));
          unreadable?.();
          return [];
        }
      });
    }
  }
}
