import { Alarm, finishesWithin, lingerFor } from '../core/clock.js';
import { digest } from '../core/digest.js';
import { OutcomesError } from '../core/errors.js';
import type { Message, Precaution } from '../core/message.js';
import type { Store, StoreContext } from './store.js';

/** One crash is bad luck. From this many on, runs are recorded first. */
const REPEATED = 2;
/** A message that was alone in this many crashes is their cause. */
const PROOF = 2;
/** Longer than an orchestrator waits between restarts, and than Pub/Sub's longest lease. */
const MEMORY = 15 * 60_000;
const MOST_NOTES = 50;
/** A store that is slow must not stop the handlers. */
const NOTE_TIME = 2000;
const ALONE = '!';
const FINGERPRINT_LENGTH = 12;

/**
 * Finds a message that ends the process. After repeated crashes, each process notes which messages it is about to run.
 * Those in a dead process's note are suspects and run alone, and one that dies alone again is not run any more.
 */
export class CrashWatch {
  /** When it last learnt of a crash, since the epoch. */
  noticedAt = 0;
  private crashes: string[] = [];
  /** For each suspect, the crashes in which it was alone. */
  private suspects = new Map<string, number>();
  private readonly running = new Set<{ readonly line: string }>();
  private readonly forgetting: Alarm;
  private written: Promise<unknown> = Promise.resolve();
  private isStoreSlow = false;
  private nextNote: Promise<unknown> | undefined;

  constructor(
    private readonly store: Store,
    private readonly context: StoreContext,
  ) {
    this.forgetting = new Alarm(context.clock, () => this.forget(this.crashes));
  }

  /** Whether messages that may have run before need `precautionFor`. */
  get isAlert(): boolean {
    return this.crashes.length >= REPEATED;
  }

  crashed(notes: ReadonlyMap<string, string>): void {
    const { clock, report } = this.context;
    const { isAlert: wasAlert, crashes: known } = this;
    const isNews = [...notes.keys()].some((id) => !known.includes(id));
    if (!isNews && notes.size === known.length) return;
    // Those that name no message go first.
    this.crashes = [...notes.keys()].sort((a, b) => Number(!notes.get(a)) - Number(!notes.get(b)));
    this.forget(this.crashes.slice(MOST_NOTES));
    this.suspects = new Map();
    for (const line of [...notes.values()].flatMap((note) => note.split(' '))) {
      const fingerprint = line.slice(0, FINGERPRINT_LENGTH);
      if (line) this.suspects.set(fingerprint, (this.suspects.get(fingerprint) ?? 0) + Number(line.endsWith(ALONE)));
    }
    if (!isNews) return;
    this.noticedAt = clock.now();
    this.forgetting.cancel();
    this.forgetting.ringIn(MEMORY);
    if (wasAlert || !this.isAlert || this.suspects.size === 0) return;
    const text =
      `${notes.size} processes of this service have ended without closing. The messages that they were running ` +
      `now run one at a time, and one that keeps ending its process becomes a dead letter.`;
    report(new OutcomesError('CRASH_LOOP', text));
  }

  /** `identity` is what a message has in common with its own redeliveries, and with no other message. */
  precautionFor(message: Message, identity: readonly (string | Buffer)[]): Precaution | undefined {
    const fingerprint = digest(...identity).slice(0, FINGERPRINT_LENGTH);
    const crashesAlone = this.suspects.get(fingerprint);
    if ((crashesAlone ?? 0) >= PROOF)
      message.deadReason ??= `the process ended ${crashesAlone} times while it alone ran`;
    if (message.deadReason !== undefined) return undefined;
    const run = { line: fingerprint };
    return {
      needsSolitude: crashesAlone !== undefined,
      before: async (isAlone) => {
        if (isAlone) run.line += ALONE;
        this.running.add(run);
        const isNoted = await finishesWithin(this.context.clock, this.isStoreSlow ? 0 : NOTE_TIME, this.note());
        if (!isNoted) this.isStoreSlow = true;
      },
      crowded: () => {
        run.line = fingerprint;
        void this.note();
      },
      after: () => {
        this.running.delete(run);
        this.suspects.delete(fingerprint);
        void this.note();
      },
    };
  }

  /** Resolves when a note that was begun after this call has been written, or has failed. */
  private note(): Promise<unknown> {
    const write = async (): Promise<void> => {
      await lingerFor(this.context.clock, 0);
      this.nextNote = undefined;
      await this.store.note([...this.running].map(({ line }) => line).join(' ')).catch(() => undefined);
      this.isStoreSlow = false;
    };
    return (this.nextNote ??= this.written = this.written.then(write));
  }

  private forget(ids: readonly string[]): void {
    if (ids.length > 0) this.store.forgetNotes(ids).catch(() => this.forgetting.ringIn(MEMORY));
  }
}
