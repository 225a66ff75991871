import {
  decodeLetter,
  decodeSummary,
  encodeRecord,
  encodeSummary,
  type Entry,
  readEntries,
  readEntry,
} from '../../store/record-format.js';
import { type LetterSummary, type ShelvedLetter, summaryOf } from '../../store/record.js';
import { inPages, type StoreContext } from '../../store/store.js';
import type { Areas } from './areas.js';

/** Each letter as two retained messages: itself, and a summary that upkeep reads in its place. */
export class RetainedShelf {
  /** How the letters that were split are to be removed, which their summaries say. */
  private readonly parts = new Map<string, readonly number[]>();
  /** The letters that an operator has found where release 0.1 keeps them. */
  private readonly old = new Set<string>();

  constructor(
    private readonly areas: Areas,
    private readonly context: StoreContext,
  ) {}

  async put(letter: ShelvedLetter, bytes = encodeRecord(letter)): Promise<void> {
    const { id } = letter;
    const body = this.areas.put('letters', { id, bytes });
    const summary = Buffer.from(encodeSummary(letter, this.areas.partsOf('letters', id)));
    await Promise.all([body, this.areas.put('shelf', { id, bytes: summary })]);
  }

  async remove(id: string): Promise<void> {
    if (this.old.has(id)) await this.areas.remove('dead', id);
    await Promise.all([this.areas.remove('letters', id, this.parts.get(id)), this.areas.remove('shelf', id)]);
    this.parts.delete(id);
  }

  /** A replica moves the letters of release 0.1, which have no summaries. An operator leaves them to that release. */
  async *summaries(): AsyncIterable<LetterSummary[]> {
    const { report, member } = this.context;
    for await (const page of this.areas.scan('dead')) {
      if (member)
        for (const entries of inPages(page, ({ bytes }) => bytes.length))
          await Promise.all(entries.map((entry) => this.move(entry)));
      else {
        const letters = readEntries(page, decodeLetter, report);
        for (const { id } of letters) this.old.add(id);
        yield letters.map(summaryOf);
      }
    }
    for await (const page of this.areas.scan('shelf')) {
      const summaries = readEntries(page, decodeSummary, report);
      for (const { id, parts = [] } of summaries) if (parts.length > 1) this.parts.set(id, parts);
      yield summaries;
    }
  }

  async read(ids: readonly string[]): Promise<ShelvedLetter[]> {
    const old = await this.areas.get(
      'dead',
      ids.filter((id) => this.old.has(id)),
    );
    const others = await this.areas.get(
      'letters',
      ids.filter((id) => !old.some((entry) => entry.id === id)),
    );
    return readEntries([...old, ...others], decodeLetter, this.context.report);
  }

  private async move(entry: Entry): Promise<void> {
    const letter = readEntry(entry, decodeLetter, this.context.report);
    if (letter) await this.put(letter, entry.bytes).then(() => this.areas.remove('dead', entry.id));
  }
}
