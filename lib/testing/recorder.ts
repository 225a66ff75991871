import type { Route } from '../core/driver.js';
import type { OutcomesError } from '../core/errors.js';
import type { DeadLetterEvent } from '../core/events.js';
import type { Settlement } from '../core/message.js';
import type { Observer } from '../core/dispatch/observer.js';
import type { Verdict } from '../core/policy.js';
import type { Run } from '../core/dispatch/run.js';
import { effectiveOutcome } from '../core/dispatch/settler.js';
import { Waiters } from '../core/waiters.js';
import { readablePayload, type RecordedDeadLetter, type RecordedDelivery } from './records.js';

/** All that has happened in a test, across restarts. */
export class Journal {
  readonly deliveries = new Map<string, RecordedDelivery[]>();
  readonly deadLetters: RecordedDeadLetter[] = [];
  readonly errors: OutcomesError[] = [];
  /** The messages that the test itself has published. */
  published = 0;
}

/** Writes one process's deliveries to the journal, knows which are running, and stops an endless cascade. */
export class Recorder implements Observer {
  /** Set once a cascade has been stopped. */
  cascade: Error | undefined;
  private readonly running = new Map<Run, { handler: string; record: RecordedDelivery }>();
  private readonly sinceIdle = new Map<string, number>();
  private readonly quiet = new Waiters();
  private isDetached = false;

  constructor(
    private readonly journal: Journal,
    private readonly maxCascade: number,
  ) {}

  /** The names of the handlers that are running. */
  get busy(): string[] {
    return [...new Set([...this.running.values()].map(({ handler }) => handler))];
  }

  /** Resolves when no handler is running, or a cascade has been stopped. */
  whenQuiet(): Promise<void> {
    return this.quiet.wait();
  }

  /** Everything has settled, so what comes next is a new cascade. */
  idle(): void {
    this.sinceIdle.clear();
  }

  /** Its process has crashed or closed: nothing that it still does counts. */
  detach(): void {
    this.isDetached = true;
    this.running.clear();
    this.quiet.wake();
  }

  reported(error: OutcomesError): void {
    if (!this.isDetached) this.journal.errors.push(error);
  }

  around({ name }: Route, runs: readonly Run[], next: () => void): void {
    if (this.isDetached || this.overflows(name)) return;
    const records = this.journal.deliveries.get(name) ?? [];
    this.journal.deliveries.set(name, records);
    for (const run of runs) {
      const { attempt, headers } = run.message.delivery;
      const record = { payload: run.payload, attempt, headers: { ...headers }, outcome: undefined };
      records.push(record);
      this.running.set(run, { handler: name, record });
    }
    next();
  }

  settling(_route: Route, run: Run, verdict: Verdict, settlement: Settlement): void {
    const record = this.running.get(run)?.record;
    if (!record) return;
    record.outcome = verdict.outcome ?? effectiveOutcome(verdict, settlement);
    if (verdict.failure) record.error = verdict.failure.error;
    this.running.delete(run);
    if (this.running.size === 0) this.quiet.wake();
  }

  deadLettered({ handler, reason, topic, delivery }: DeadLetterEvent): void {
    if (this.isDetached) return;
    const { body, attempt: attempts, headers } = delivery;
    const payload = readablePayload(body);
    this.journal.deadLetters.push({ handler, reason, topic, payload, attempts, headers: { ...headers } });
  }

  private overflows(handler: string): boolean {
    const count = (this.sinceIdle.get(handler) ?? 0) + 1;
    this.sinceIdle.set(handler, count);
    // Each of the test's own messages may come a few times without any time passing.
    if (!this.cascade && count > this.maxCascade + 4 * this.journal.published) {
      this.cascade = new Error(
        `Handler '${handler}' has run ${count - 1} times with no time passing, so its messages seem to cause ` +
          `each other without end. If that many are meant, raise maxCascade.`,
      );
      this.quiet.wake();
    }
    return this.cascade !== undefined;
  }
}
