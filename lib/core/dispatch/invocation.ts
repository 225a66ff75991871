import { AsyncResource } from 'node:async_hooks';
import type { Delivery } from '../delivery.js';
import type { Verdict } from '../policy.js';
import { type Interruptible, Result } from './result.js';
import type { Run } from './run.js';
import type { Listed } from './running.js';

/** Takes an invocation to its handler, through `result.call`, and returns a value, a promise or an Observable. */
export type Invoke = (invocation: Invocation) => unknown;

/** One call of a handler, for the runs that were admitted together. */
export class Invocation<D extends Delivery = Delivery> implements Listed<Invocation<D>>, Interruptible {
  readonly result: Result = new Result(this);
  isRunning = false;
  older: Invocation<D> | undefined = undefined;
  newer: Invocation<D> | undefined = undefined;
  private timeout: Verdict | undefined = undefined;

  /** `payload` and `context` are what `@Payload()` and `@Ctx()` give. */
  constructor(
    readonly runs: readonly Run<D>[],
    readonly payload: unknown,
    readonly context: object,
    readonly startedAt: number,
  ) {}

  get hasTimedOut(): boolean {
    return this.timeout !== undefined;
  }

  /** Calls `ended` once, when the handler and all around it have ended; at once, if every run is refused. */
  execute(invoke: Invoke, ended: (invocation: Invocation<D>) => void): void {
    if (this.runs.every(({ refusal }) => refusal)) return ended(this);
    // `ended` starts the next invocation, which must inherit nothing that this one puts in an AsyncLocalStorage.
    const scope = new AsyncResource('nestjs-outcomes.invocation');
    void scope.runInAsyncScope(() => this.result.follow(() => invoke(this))).then(() => ended(this));
  }

  /** For when it has ended. */
  verdictOn(run: Run<D>): Verdict {
    return run.refusal ?? this.timeout ?? this.result.verdict;
  }

  /** Whatever the handler does from now on, it has failed. */
  timeOut(error: Error, reason: string): void {
    this.timeout = { outcome: undefined, failure: { error, reason, invalid: false } };
    this.abort(error);
  }

  abort(reason: unknown): void {
    for (const { message } of this.runs) message.abort(reason);
  }

  interrupt(reason: unknown): void {
    for (const { message } of this.runs) message.interrupt(reason);
  }

  resume(): void {
    for (const { message } of this.runs) message.resume();
  }
}
