import { sleep, type Timer } from '../../core/clock.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { BEAT } from './presence.js';
import { FREE, newMark, type Records, writerOf } from './records.js';
import type { RecordHolder, RetryRecord, ShelvedLetter, StoreContext } from './retry-store.js';

/** An owner whose mark has not changed for this long is gone. No two clocks are compared. */
const SILENCE = 3 * BEAT;
/** Replicas that mark an owner together all see the last mark after this long, and only its writer goes on. */
const CONTEST = 1000;
/** Later records are left where they are, for an owner that comes back. */
const HORIZON = 60_000;
/** A rollout or a rollback may yet bring a record's handler. */
const NO_HANDLER_GRACE = 24 * 3_600_000;
/** After a long outage, the replica that starts first may be the one without it. */
const START_GRACE = 3_600_000;
const UNREADABLE_RECHECK = 3_600_000;

export interface Adopter {
  readonly holder: RecordHolder;
  /** Moves these records from another owner's area into ours, and hands them to the holder. */
  adopt(owner: string, records: RetryRecord[]): Promise<void>;
  shelve(letter: ShelvedLetter): Promise<void>;
}

/** Watches the other owners' marks, and looks after the records of one that has gone by marking it in its place. */
export class Adoption {
  /** Each owner's timer, or 'ours' while this replica looks after it. */
  private readonly owners = new Map<string, Timer | 'ours'>();
  /** The owners that this replica has had a turn on and left overdue records to, for want of a handler or of room. */
  private readonly passedOn = new Set<string>();
  private readonly startedAt: number;

  constructor(
    private readonly context: StoreContext,
    private readonly records: Records,
    private readonly adopter: Adopter,
  ) {
    this.startedAt = context.clock.now();
  }

  marked(owner: string, mark: string | undefined): void {
    const state = this.owners.get(owner);
    if (state === 'ours') return;
    state?.cancel();
    if (mark === undefined) {
      this.owners.delete(owner);
      this.passedOn.delete(owner);
    } else if (mark === FREE) this.lookAfterIn(0, owner);
    // Those that have not had a turn go first.
    else this.lookAfterIn(this.passedOn.has(owner) ? SILENCE + BEAT : SILENCE, owner);
  }

  private lookAfterIn(delay: number, owner: string): void {
    const turn = async (): Promise<void> => {
      this.owners.set(owner, 'ours');
      let mark: string | undefined;
      try {
        await this.lookAfter(owner);
        mark = (await this.records.backend.marks()).get(owner);
      } catch (cause) {
        const text = `The waiting retries of '${owner}' could not be adopted yet: ${describeError(cause)}`;
        this.context.report(new OutcomesError('STORE_FAILED', text, { cause }));
        mark = newMark(owner);
      }
      this.owners.delete(owner);
      this.marked(owner, mark);
    };
    this.owners.set(
      owner,
      this.context.clock.after(delay, () => void turn()),
    );
  }

  private async lookAfter(owner: string): Promise<void> {
    const { clock, owner: self } = this.context;
    const { backend } = this.records;
    const isOurs = async (): Promise<boolean> => writerOf((await backend.marks()).get(owner)) === self;
    await backend.mark(owner, newMark(self));
    await sleep(clock, CONTEST);
    // A long sweep must not look like silence.
    const stillOurs = async (): Promise<boolean> => {
      if (!(await isOurs())) return false;
      await backend.mark(owner, newMark(self));
      return true;
    };
    let nextDue = -Infinity;
    while (await stillOurs()) {
      if (nextDue <= clock.now() + 2 * BEAT) {
        nextDue = await this.sweep(owner, stillOurs);
        if (nextDue === Infinity && (await isOurs())) await backend.mark(owner, undefined);
        if (nextDue <= clock.now()) this.passedOn.add(owner);
        if (nextDue === Infinity || nextDue <= clock.now()) return;
      }
      await sleep(clock, BEAT);
    }
  }

  /** Takes what falls due soon, and returns the due time of the first record that is left. */
  private async sweep(owner: string, stillOurs: () => Promise<boolean>): Promise<number> {
    const { holder } = this.adopter;
    const now = this.context.clock.now();
    let nextDue = Infinity;
    for await (const page of this.records.waiting(
      owner,
      () => (nextDue = Math.min(nextDue, now + UNREADABLE_RECHECK)),
    )) {
      const taken: RetryRecord[] = [];
      for (const record of page) {
        if (record.dueAt <= now + HORIZON && holder.serves(record.handler)) taken.push(record);
        else if (Math.max(record.dueAt + NO_HANDLER_GRACE, this.startedAt + START_GRACE) <= now)
          await this.giveUp(owner, record);
        else nextDue = Math.min(nextDue, record.dueAt);
      }
      if (page.length > 0 && (holder.isFull() || !(await stillOurs()))) return now;
      if (taken.length > 0) await this.adopter.adopt(owner, taken);
    }
    return nextDue;
  }

  private async giveUp(owner: string, record: RetryRecord): Promise<void> {
    const { dueAt: _dueAt, publishCopy: _publishCopy, history: _history, ...message } = record;
    const reason = 'no replica has had its handler for a day';
    await this.adopter.shelve({ ...message, reason, deadAt: this.context.clock.now(), invalid: false });
    await this.records.backend.remove(`waiting/${owner}`, record.id);
    const text = `a waiting retry went to the dead shelf, as ${reason}.`;
    this.context.report(new OutcomesError('RECORD_SHELVED', text, { handler: record.handler }));
  }
}
