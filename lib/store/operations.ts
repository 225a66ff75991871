import { ClockScope, systemClock } from '../core/clock.js';
import { OutcomesError } from '../core/errors.js';
import { NO_HISTORY } from '../core/message.js';
import { persist } from '../core/retry-delay.js';
import { safeText } from '../core/safe-text.js';
import type { DeadLetterSummary, Selection, ShelvedMessage, WaitingSummary } from './operation-types.js';
import { type LetterSummary, messageOf, newId, ORDER_STEP, type RetryRecord, type ShelvedLetter } from './record.js';
import { type Changes, inPages, type ListedRecord, type Store } from './store.js';

/** A broker may show its size limit only by a refusal, which can end the connection too. */
const REPEATS = 6;

/** Lists and changes what a service's retry store holds. The service may be running or not. */
export abstract class Operations {
  /** @internal */
  protected readonly clock = new ClockScope(systemClock);

  protected constructor(
    private readonly store: Store,
    /** The service's part of the store. */
    readonly prefix: string,
  ) {}

  /** The soonest first. */
  async waiting(selection: Selection = {}): Promise<WaitingSummary[]> {
    const found = new Map<string, WaitingSummary>();
    for await (const page of this.records('all', selection)) {
      for (const { record, owner = record.replica ?? '' } of page) {
        const { id, messageId, handler, topic, attempts, body, dueAt } = record;
        found.set(id, { id, messageId, handler, topic, attempts, bytes: body.length, owner, dueAt: new Date(dueAt) });
      }
      selection.onProgress?.(found.size);
    }
    return [...found.values()].sort((a, b) => a.dueAt.getTime() - b.dueAt.getTime());
  }

  /** Makes a waiting retry, or `'all'`, due now. Resolves to how many, without those that are due already. */
  runWaiting(id: string, selection: Selection = {}): Promise<number> {
    const dueAt = this.clock.now();
    return this.changeWaiting(id, selection, (records) => {
      const remove = records.filter((record) => record.dueAt > dueAt);
      return { put: remove.map((record) => ({ ...record, id: newId(), dueAt })), remove };
    });
  }

  /** Deletes a waiting retry, or `'all'`, for good. Resolves to how many. */
  purgeWaiting(id: string, selection: Selection = {}): Promise<number> {
    return this.changeWaiting(id, selection, (remove) => ({ remove }));
  }

  /** The oldest first. */
  async deadLetters(selection: Selection = {}): Promise<DeadLetterSummary[]> {
    return (await this.letters('all', selection)).map(publicSummaryOf);
  }

  /** An id is a record's own or its message's. Here and elsewhere, one that is neither rejects with `NOT_FOUND`. */
  async deadLetter(id: string): Promise<ShelvedMessage> {
    const [summary] = await this.letters(id, {});
    const [letter] = summary ? await this.store.readLetters([summary.id]) : [];
    if (!letter) throw noLetter(id);
    const { userProperties: headers = {}, contentType } = letter.properties;
    const firstReceivedAt = new Date(letter.firstReceivedAt);
    return { ...publicSummaryOf(summary), headers, contentType, firstReceivedAt, body: letter.body };
  }

  /** Gives a letter, or `'all'` in their order, back to its own handler as a first attempt. Resolves to how many. */
  async replay(id: string, { handler, onProgress }: Selection = {}): Promise<number> {
    const summaries = await this.letters(id, { handler });
    const startedAt = this.clock.now();
    let count = 0;
    for (const page of inPages(summaries, ({ size }) => size)) {
      const letters = new Map((await this.store.readLetters(page.map(idOf))).map((letter) => [letter.id, letter]));
      const found = page.flatMap((summary) => letters.get(summary.id) ?? []);
      const put = found.map((letter) => asFirstAttempt(letter, startedAt + ORDER_STEP * count++));
      await this.write({ put, unshelve: found.map(idOf) });
      onProgress?.(count);
    }
    await this.handOver();
    return count;
  }

  /** Deletes a letter, or `'all'`, for good. Resolves to how many. */
  async purge(id: string, { handler, onProgress }: Selection = {}): Promise<number> {
    let count = 0;
    for (const page of inPages(await this.letters(id, { handler }))) {
      await this.write({ unshelve: page.map(idOf) });
      count += page.length;
      onProgress?.(count);
    }
    return count;
  }

  async close(): Promise<void> {
    await this.store.close();
    this.clock.end();
  }

  /** @internal `hint` says what names a service. */
  protected async connect(hint: string, onWarning?: (warning: Error) => void): Promise<this> {
    const { store, prefix, clock } = this;
    try {
      await store.open({ prefix, clock, report: (error) => onWarning?.(error) });
      if ((await store.identity()) !== undefined) return this;
      throw new OutcomesError('NOT_FOUND', `No service has used this store under '${safeText(prefix)}'. ${hint}`);
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  /** @internal */
  protected write(changes: Changes): Promise<void> {
    return persist(
      this.clock,
      () => this.store.write(changes),
      (_, failures) => failures < REPEATS,
    );
  }

  /** @internal */
  protected handOver(): Promise<void> {
    return this.store.handOver();
  }

  /** One that a replica is running is left to it. */
  private async changeWaiting(
    id: string,
    selection: Selection,
    change: (records: RetryRecord[]) => Changes,
  ): Promise<number> {
    // Chosen before any is changed: a retry that runs and fails again would be met again under its new id.
    const chosen = new Set<string>();
    for await (const page of this.records(id, selection)) for (const { record } of page) chosen.add(record.id);
    if (chosen.size === 0 && id !== 'all')
      throw new OutcomesError('NOT_FOUND', `No retry '${safeText(id)}' is waiting.`);
    let count = 0;
    for await (const page of this.records(id, selection, 'toRemove')) {
      const records = page.filter(({ record, isHeld }) => chosen.delete(record.id) && !isHeld);
      const changes = change(records.map(({ record }) => record));
      if (!changes.remove?.length) continue;
      await this.write(changes);
      count += changes.remove.length;
      selection.onProgress?.(count);
    }
    await this.handOver();
    return count;
  }

  private async *records(
    id: string,
    selection: Selection,
    purpose: 'toRead' | 'toRemove' = 'toRead',
  ): AsyncIterable<ListedRecord[]> {
    for await (const page of this.store.list(purpose))
      yield page.filter(({ record }) => isChosen(record, id, selection));
  }

  /** The oldest first. Several handlers may have shelved one message. */
  private async letters(id: string, selection: Selection): Promise<LetterSummary[]> {
    const found = new Map<string, LetterSummary>();
    for await (const page of this.store.letters()) {
      for (const letter of page) if (isChosen(letter, id, selection)) found.set(letter.id, letter);
      selection.onProgress?.(found.size);
    }
    if (found.size === 0 && id !== 'all') throw noLetter(id);
    // A letter of release 0.1 has its own id as its message's, which a later letter of that message shares.
    const own = found.get(id);
    return own ? [own] : [...found.values()].sort((a, b) => a.deadAt - b.deadAt);
  }
}

function isChosen(message: LetterSummary | RetryRecord, id: string, { handler = message.handler }: Selection): boolean {
  return message.handler === handler && (id === 'all' || id === message.id || id === message.messageId);
}

function idOf({ id }: { id: string }): string {
  return id;
}

function noLetter(id: string): OutcomesError {
  return new OutcomesError('NOT_FOUND', `The shelf has no dead letter '${safeText(id)}'.`);
}

function publicSummaryOf({
  size: _size,
  invalid: _invalid,
  parts: _parts,
  ...letter
}: LetterSummary): DeadLetterSummary {
  return { ...letter, deadAt: new Date(letter.deadAt) };
}

function asFirstAttempt(letter: ShelvedLetter, dueAt: number): RetryRecord {
  const fresh = { id: newId(), attempts: 0, expiresAt: undefined, replayOf: letter.id };
  return { ...messageOf(letter), ...fresh, dueAt, publishCopy: false, history: NO_HISTORY };
}
