import Denque from 'denque';
import { OutcomesError } from '../../core/errors.js';
import { entryOf, type Records } from './records.js';
import type { ShelvedLetter, StoreContext } from './retry-store.js';

const RETENTION = 14 * 24 * 3_600_000;
const INVALID_QUOTA = 10_000;

/** Keeps dead letters for their retention, and a flood of invalid messages from filling the store. */
export class Shelf {
  /** For each handler, the ids of its invalid letters, the oldest first. */
  private invalid = new Map<string, Denque<string>>();

  constructor(
    private readonly records: Records,
    private readonly context: StoreContext,
  ) {}

  async add(letter: ShelvedLetter): Promise<void> {
    await this.records.backend.put('dead', entryOf(letter));
    // What this fails to remove, the next tidying does.
    if (letter.invalid) this.count(letter).catch(() => undefined);
  }

  /** Removes expired letters, and counts the invalid ones afresh, other replicas' included. */
  async tidy(): Promise<void> {
    const oldest = this.context.clock.now() - RETENTION;
    const invalid: Pick<ShelvedLetter, 'id' | 'handler' | 'deadAt'>[] = [];
    for await (const page of this.records.letters()) {
      const expired = page.filter(({ deadAt }) => deadAt <= oldest);
      await Promise.all(expired.map(({ id }) => this.records.backend.remove('dead', id)));
      for (const { id, handler, deadAt, ...letter } of page) {
        if (letter.invalid && deadAt > oldest) invalid.push({ id, handler, deadAt });
      }
      if (expired.length === 0) continue;
      this.context.report(
        new OutcomesError('LETTER_DISCARDED', 'Dead letters were removed from the shelf after 14 days.'),
      );
    }
    this.invalid = new Map();
    await Promise.all(invalid.sort((a, b) => a.deadAt - b.deadAt).map((letter) => this.count(letter)));
  }

  private async count({ id, handler }: Pick<ShelvedLetter, 'id' | 'handler'>): Promise<void> {
    const ids = this.invalid.get(handler) ?? new Denque<string>();
    this.invalid.set(handler, ids);
    if (ids.push(id) <= INVALID_QUOTA) return;
    const text = `the shelf keeps ${INVALID_QUOTA} of its invalid messages, so the oldest was removed.`;
    this.context.report(new OutcomesError('LETTER_DISCARDED', text, { handler }));
    await this.records.backend.remove('dead', ids.shift() as string);
  }
}
