import { isObservable, Observable } from 'rxjs';
import { isOutcome } from '../outcome.js';
import type { Verdict } from '../policy.js';
import { ACKED, mistakeIn, verdictOfError, verdictOfPipeError, verdictOfValue } from './verdict.js';

/** A depth counts the interceptors around a place in the pipeline. Exception filters stand outside them all. */
const OUTSIDE = 0;
const HANDLER = 1_000_000;

const NEVER_RAN =
  'the handler never ran, and nothing said why. An interceptor that skips it must emit an outcome, ' +
  'such as of(HandlerOutcome.ack())';
const CUT_SHORT =
  'an interceptor stopped waiting for the handler, and gave neither an error nor an outcome. ' +
  'It must emit one, such as of(HandlerOutcome.retry())';

/**
 * Works out one invocation's verdict from what is seen at each depth of its pipeline. An outcome or an error replaces
 * those from further in, and any error replaces an outcome that came before it. Other values replace nothing, so
 * nothing that swallows an error or wraps an outcome can make an ack of it.
 */
export class Result {
  private noted: Verdict | undefined = undefined;
  private notedDepth = HANDLER;
  private hasCalled = false;
  private wasCutShort = false;
  private isOver = false;
  private unfinishedCalls = 0;
  private waiters: (() => void)[] | undefined = undefined;

  constructor(private readonly invocation: { abort(reason: unknown): void }) {}

  /** For when `follow` has resolved. */
  get verdict(): Verdict {
    return (this.noted ??= verdictOfError(new Error(this.hasCalled ? CUT_SHORT : NEVER_RAN)));
  }

  /** Runs a pipeline. Resolves when it has ended and so has the handler, which can outlast it. It never rejects. */
  async follow(pipeline: () => unknown): Promise<void> {
    try {
      const value: unknown = await pipeline();
      if (isObservable(value)) await value.forEach((emitted) => this.emitted(emitted, OUTSIDE));
      else this.emitted(value, OUTSIDE);
    } catch (error) {
      this.failed(error, OUTSIDE);
    }
    this.end();
    if (this.unfinishedCalls > 0) await new Promise<void>((resolve) => (this.waiters ??= []).push(resolve));
  }

  /** Calls the handler, for the innermost place of the pipeline. A mistake in what it returns is thrown. */
  async call(handler: () => unknown): Promise<unknown> {
    // An interceptor that queues calls can get here after a timeout, when the run has lost its slot.
    if (this.isOver) throw new Error('The pipeline of this message has ended, so its handler is not called.');
    this.hasCalled = true;
    this.unfinishedCalls++;
    try {
      const value: unknown = await handler();
      if (isObservable(value)) return this.watchReturned(value);
      const mistake = mistakeIn(value);
      if (mistake) throw mistake;
      this.note(verdictOfValue(value), HANDLER);
      return value;
    } catch (error) {
      this.failed(error, HANDLER);
      throw error;
    } finally {
      this.callFinished();
    }
  }

  /** An interceptor has subscribed to what is inside it. It may do so again, to retry, and the last pass counts. */
  entered(depth: number): void {
    if (!this.isOver && this.notedDepth >= depth) this.noted = undefined;
  }

  emitted(value: unknown, depth: number): void {
    if (isOutcome(value)) return this.note(verdictOfValue(value), depth);
    const mistake = mistakeIn(value);
    if (mistake && !this.noted?.failure) this.failed(mistake, depth);
  }

  failed(error: unknown, depth: number): void {
    this.noteThrown(verdictOfError(error), depth);
  }

  pipeFailed(error: unknown): void {
    this.noteThrown(verdictOfPipeError(error), HANDLER);
  }

  /** An error has left the pipeline for the exception filters. Only an outcome from them can replace it. */
  escaped(error: unknown): void {
    this.failed(error, OUTSIDE);
    this.end();
  }

  /** An interceptor has unsubscribed before anything came. The work inside may be undone, so it cannot be an ack. */
  cutShort(depth: number): void {
    this.wasCutShort = true;
    this.note(verdictOfError(new Error(CUT_SHORT)), depth);
  }

  private noteThrown(verdict: Verdict, depth: number): void {
    const { noted } = this;
    if (!verdict.failure) return this.note(verdict, depth);
    if (noted?.outcome && !this.isOver) this.noted = undefined;
    // An interceptor that translates errors does not make an invalid message valid.
    this.note(noted?.failure?.invalid ? noted : verdict, depth);
  }

  private note(verdict: Verdict, depth: number): void {
    if (this.isOver ? depth !== OUTSIDE : this.noted && depth > this.notedDepth) return;
    this.noted = verdict;
    this.notedDepth = depth;
  }

  private end(): void {
    if (this.isOver) return;
    this.isOver = true;
    if (this.unfinishedCalls > 0 || this.wasCutShort) this.invocation.abort(this.verdict.failure?.error);
  }

  private callFinished(): void {
    if (--this.unfinishedCalls === 0) this.waiters?.forEach((resolve) => resolve());
  }

  /** A handler that returns an Observable has finished when that has, and its last outcome counts. */
  private watchReturned(source: Observable<unknown>): Observable<unknown> {
    return new Observable((subscriber) => {
      let last: Verdict | undefined;
      let hasEnded = false;
      const fail = (error: unknown): void => {
        hasEnded = true;
        this.failed(error, HANDLER);
        subscriber.error(error);
      };
      this.unfinishedCalls++;
      const subscription = source.subscribe({
        next: (value) => {
          if (isOutcome(value)) last = verdictOfValue(value);
          const mistake = mistakeIn(value);
          if (mistake) fail(mistake);
          else subscriber.next(value);
        },
        error: fail,
        complete: () => {
          if (!hasEnded) this.note(last ?? ACKED, HANDLER);
          hasEnded = true;
          subscriber.complete();
        },
      });
      const finish = (): void => {
        if (!hasEnded && !last) this.cutShort(HANDLER);
        this.callFinished();
        subscription.unsubscribe();
      };
      // `firstValueFrom` unsubscribes between a source's only value and the completion that follows in the same tick.
      return () => (hasEnded ? finish() : void Promise.resolve().then(finish).catch(fail));
    });
  }
}
