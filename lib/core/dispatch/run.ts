import { filter, isObservable, lastValueFrom } from 'rxjs';
import type { Delivery } from '../delivery.js';
import type { Message } from '../message.js';
import { isOutcome } from '../outcome.js';
import type { Verdict } from '../policy.js';
import { verdictOfError, verdictOfValue } from './verdict.js';

/** Calls a handler, directly or through Nest, and returns a value, a promise or an Observable. */
export type Invoke = (run: Run) => unknown;

/** One message on its way through one handler. */
export class Run<D extends Delivery = Delivery> {
  payload: unknown = undefined;
  key: string | undefined = undefined;
  startedAt = 0;
  isRunning = false;
  older: Run<D> | undefined = undefined;
  newer: Run<D> | undefined = undefined;
  /** Known before the call for a message that cannot be handled, and during it after a timeout. It stands. */
  forced: Verdict | undefined = undefined;
  /** What `OutcomeInterceptor` saw of the handler itself, before outer interceptors and filters changed it. */
  recorded: Verdict | undefined = undefined;
  /** Whether the handler threw what was recorded. */
  threw = false;

  constructor(readonly message: Message<D>) {}

  /** Calls the handler and follows its result to the end. `done` is called once, perhaps before this returns. */
  execute(invoke: Invoke, done: (run: Run<D>, verdict: Verdict) => void): void {
    let result: unknown;
    try {
      result = invoke(this);
    } catch (error) {
      return done(this, this.afterError(error));
    }
    this.follow(result, done);
  }

  private follow(result: unknown, done: (run: Run<D>, verdict: Verdict) => void): void {
    if (typeof (result as Partial<PromiseLike<unknown>> | null | undefined)?.then === 'function') {
      Promise.resolve(result).then(
        (value) => this.follow(value, done),
        (error: unknown) => done(this, this.afterError(error)),
      );
    } else if (isObservable(result)) {
      // Through a promise, so that the next message does not start inside this one's AsyncLocalStorage scope.
      this.follow(lastValueFrom(result.pipe(filter(isOutcome)), { defaultValue: undefined }), done);
    } else done(this, this.afterValue(result));
  }

  private afterValue(value: unknown): Verdict {
    return this.recorded && !isOutcome(value) ? this.recorded : verdictOfValue(value);
  }

  /** Nest masks errors, so the recorded one names the cause where there is one. */
  private afterError(error: unknown): Verdict {
    const verdict = verdictOfError(error);
    return this.recorded && this.threw && !verdict.outcome ? this.recorded : verdict;
  }
}
