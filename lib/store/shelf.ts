import Denque from 'denque';
import { Alarm } from '../core/clock.js';
import { describeError, OutcomesError } from '../core/errors.js';
import { safeText } from '../core/safe-text.js';
import {
  type LetterSummary,
  messageOf,
  ORDER_STEP,
  type ShelvedLetter,
  type StoredMessage,
  summaryOf,
} from './record.js';
import type { Store, StoreContext } from './store.js';

const RETENTION = 14 * 24 * 3_600_000;
const INVALID_QUOTA = 10_000;
const TIDY = { every: 3_600_000, whenFull: 30_000, afterFailure: 2000 };

type Counted = Pick<LetterSummary, 'id' | 'handler' | 'deadAt' | 'invalid' | 'size'>;

/** Keeps dead letters for their retention and within their quotas. It reads no bodies. */
export class Shelf {
  /** For each handler, its invalid letters, the oldest first. They alone give way to other letters. */
  private invalid = new Map<string, Denque<Counted>>();
  private invalidBytes = 0;
  private otherBytes = 0;
  /** While the shelf is being read, the letters added since: the reading may or may not show them. */
  private addedMeanwhile: Map<string, Counted> | undefined;
  private readonly alarm: Alarm;
  private lastDeadAt = 0;
  private failure: string | undefined;

  /** `discard` removes a letter, sooner or later. */
  constructor(
    private readonly store: Store,
    private readonly context: StoreContext,
    private readonly maxBytes: number,
    private readonly discard: (letter: Pick<LetterSummary, 'id' | 'handler'>) => void,
  ) {
    this.alarm = new Alarm(context.clock, () => void this.tidy());
  }

  get isFull(): boolean {
    return this.otherBytes >= this.maxBytes;
  }

  problem(): string | undefined {
    if (!this.isFull) return this.failure;
    return (
      `the shelf has reached maxShelfBytes (${this.maxBytes}), so further dead letters wait among the retries. ` +
      `Replay or purge some, or raise maxShelfBytes.`
    );
  }

  start(): void {
    this.alarm.ringIn(0);
  }

  letterOf(message: StoredMessage, { reason, invalid }: { reason: string; invalid: boolean }): ShelvedLetter {
    const now = this.context.clock.now();
    // Unless the clock has stepped back, each is later than the one before.
    this.lastDeadAt = this.lastDeadAt >= now && this.lastDeadAt < now + 1000 ? this.lastDeadAt + ORDER_STEP : now;
    return { ...messageOf(message), reason: safeText(reason), deadAt: this.lastDeadAt, invalid };
  }

  /** The store has confirmed a letter. */
  added(letter: ShelvedLetter): void {
    const summary = summaryOf(letter);
    this.addedMeanwhile?.set(letter.id, summary);
    this.count(summary);
    if (this.isFull && !this.addedMeanwhile) this.alarm.ringIn(TIDY.whenFull);
  }

  /** Removes expired letters, and counts the rest afresh, other replicas' included. */
  private async tidy(): Promise<void> {
    const addedMeanwhile = (this.addedMeanwhile = new Map<string, Counted>());
    try {
      const { invalid, otherBytes } = await this.survey(addedMeanwhile);
      this.invalid = new Map();
      this.invalidBytes = 0;
      this.otherBytes = otherBytes;
      for (const letter of [...invalid, ...addedMeanwhile.values()]) this.count(letter);
      this.failure = undefined;
      this.alarm.ringIn(this.isFull ? TIDY.whenFull : TIDY.every);
    } catch (cause) {
      this.failure = `The retry store's shelf could not be read: ${describeError(cause)}`;
      this.context.report(new OutcomesError('STORE_FAILED', this.failure, { cause }));
      this.alarm.ringIn(TIDY.afterFailure);
    }
    this.addedMeanwhile = undefined;
  }

  private async survey(skipped: ReadonlyMap<string, unknown>): Promise<{ invalid: Counted[]; otherBytes: number }> {
    const { clock, report } = this.context;
    const oldest = clock.now() - RETENTION;
    const invalid = new Map<string, Counted>();
    let otherBytes = 0;
    for await (const page of this.store.letters()) {
      const expired: string[] = [];
      for (const { id, handler, deadAt, size, ...letter } of page) {
        if (deadAt <= oldest) expired.push(id);
        else if (letter.invalid) invalid.set(id, { id, handler, deadAt, size, invalid: true });
        else if (!skipped.has(id)) otherBytes += size;
      }
      if (expired.length === 0) continue;
      await this.store.write({ unshelve: expired });
      report(new OutcomesError('LETTER_DISCARDED', 'Dead letters were removed from the shelf after 14 days.'));
    }
    for (const id of skipped.keys()) invalid.delete(id);
    return { invalid: [...invalid.values()].sort((a, b) => a.deadAt - b.deadAt), otherBytes };
  }

  private count({ id, handler, deadAt, invalid, size }: Counted): void {
    if (invalid) {
      const letters = this.invalid.get(handler) ?? new Denque<Counted>();
      this.invalid.set(handler, letters);
      this.invalidBytes += size;
      const count = letters.push({ id, handler, deadAt, invalid, size });
      if (count > INVALID_QUOTA) this.evict(letters, `keeps ${INVALID_QUOTA} of its invalid messages`);
    } else this.otherBytes += size;
    while (this.invalidBytes > 0 && this.invalidBytes + this.otherBytes > this.maxBytes) {
      const firstAt = (letters: Denque<Counted>): number => letters.peekFront()?.deadAt ?? Infinity;
      const oldest = [...this.invalid.values()].reduce((a, b) => (firstAt(a) <= firstAt(b) ? a : b));
      this.evict(oldest, `has reached maxShelfBytes (${this.maxBytes})`);
    }
  }

  private evict(letters: Denque<Counted>, why: string): void {
    const letter = letters.shift() as Counted;
    this.invalidBytes -= letter.size;
    const text = `the shelf ${why}, so the oldest invalid message was removed.`;
    this.context.report(new OutcomesError('LETTER_DISCARDED', text, { handler: letter.handler }));
    this.discard(letter);
  }
}
