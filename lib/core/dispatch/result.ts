import { isObservable, Observable } from 'rxjs';
import { isOutcome } from '../outcome.js';
import type { Verdict } from '../policy.js';
import { Waiters } from '../waiters.js';
import {
  ACKED,
  handlerMistakeIn,
  mistakeIn,
  verdictOfError,
  verdictOfHandlerError,
  verdictOfPipeError,
  verdictOfValue,
} from './verdict.js';

/** A depth counts the interceptors around a place in the pipeline. Exception filters stand outside them all. */
const OUTSIDE = 0;
const HANDLER = 1_000_000;

const NEVER_RAN =
  'the handler never ran, and nothing said why. An interceptor that skips it must emit an outcome, ' +
  'such as of(HandlerOutcome.ack())';
const NOT_AWAITED = 'the handler is not called, as its pipeline has stopped waiting for it';
const CUT_SHORT =
  'an interceptor stopped waiting for the handler, and gave neither an error nor an outcome. ' +
  'It must emit one, such as of(HandlerOutcome.retry())';

/** One subscription or call, known by the number of cuts before it. */
type Pass = number;

/** The signal that a handler gets. */
export interface Interruptible {
  interrupt(reason: unknown): void;
  /** Gives the next call a signal that has not aborted. */
  resume(): void;
}

/**
 * Works out one invocation's verdict from what is seen at each depth of its pipeline. An outcome replaces what came from
 * further in. An error replaces a returned outcome, but nothing that was thrown before it, of which it is usually a
 * translation. Other values replace nothing, so swallowing an error or wrapping an outcome makes no ack of it.
 */
export class Result {
  private noted: Verdict | undefined = undefined;
  private notedDepth = HANDLER;
  private wasThrown = false;
  private hasCalled = false;
  /** The depths at which an interceptor has stopped waiting, in order. */
  private readonly cuts: number[] = [];
  private isOver = false;
  private unfinishedCalls = 0;
  private waiters: Waiters | undefined = undefined;

  constructor(private readonly signal: Interruptible) {}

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
    if (this.unfinishedCalls > 0) await this.callsFinished();
  }

  /** Calls the handler, for the innermost place of the pipeline. A mistake in what it returns is thrown. */
  async call(handler: () => unknown): Promise<unknown> {
    if (this.cuts.length > 0) await this.resumeAfterCut();
    // An interceptor that queues calls can get here after a timeout, when the run has lost its slot to its own retry.
    if (this.isOver && this.noted?.outcome?.kind !== 'ack') throw new Error(NOT_AWAITED);
    const pass = this.cuts.length;
    this.hasCalled = true;
    this.unfinishedCalls++;
    try {
      const value: unknown = await handler();
      if (isObservable(value)) return this.watchReturned(value, pass);
      const mistake = handlerMistakeIn(value);
      if (mistake) throw mistake;
      if (this.isAwaited(pass, HANDLER)) this.note(verdictOfValue(value), HANDLER);
      return value;
    } catch (error) {
      if (this.isAwaited(pass, HANDLER)) this.noteThrown(verdictOfHandlerError(error), HANDLER);
      throw error;
    } finally {
      this.callFinished();
    }
  }

  /** An interceptor has subscribed to what is inside it. It may do so again, to retry, and the last pass counts. */
  entered(depth: number): Pass {
    if (!this.isOver && this.notedDepth >= depth) this.noted = undefined;
    return this.cuts.length;
  }

  /** False once an interceptor further out has stopped waiting for this pass, whose end then says nothing. */
  isAwaited(pass: Pass, depth: number): boolean {
    return pass === this.cuts.length || this.cuts.slice(pass).every((cut) => cut > depth);
  }

  emitted(value: unknown, depth: number): void {
    if (isOutcome(value)) return this.note(verdictOfValue(value), depth);
    const mistake = mistakeIn(value);
    if (mistake) this.failed(mistake, depth);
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

  /** An interceptor has unsubscribed before anything came. */
  cutShort(depth: number): void {
    this.cuts.push(depth);
    this.interrupt(depth);
  }

  /** The work may be left undone, or be rolled back, so whatever the handler returns now cannot be an ack. */
  private interrupt(depth: number): void {
    const error = new Error(CUT_SHORT);
    this.note(verdictOfError(error), depth);
    // rxjs's timeout() unsubscribes before it gives its error, which is the better reason.
    void Promise.resolve().then(() => this.signal.interrupt(this.noted?.failure?.error ?? error));
  }

  /** An interceptor that retries after its timeout must not have one message in the handler twice at once. */
  private async resumeAfterCut(): Promise<void> {
    const pass = this.cuts.length;
    await (this.unfinishedCalls > 0 ? this.callsFinished() : undefined);
    if (!this.isAwaited(pass, HANDLER)) throw new Error(NOT_AWAITED);
    if (!this.isOver) this.signal.resume();
  }

  private noteThrown(verdict: Verdict, depth: number): void {
    const { noted } = this;
    const declaresInvalid = verdict.failure?.invalid && !noted?.failure?.invalid;
    if (verdict.failure && noted && this.wasThrown && !declaresInvalid) verdict = noted;
    else if (verdict.failure && noted?.outcome && !this.isOver) this.noted = undefined;
    this.note(verdict, depth, true);
  }

  private note(verdict: Verdict, depth: number, wasThrown = false): void {
    if (this.isOver ? depth !== OUTSIDE : this.noted && depth > this.notedDepth) return;
    this.noted = verdict;
    this.notedDepth = depth;
    this.wasThrown = wasThrown;
  }

  private end(): void {
    if (this.isOver) return;
    this.isOver = true;
    if (this.unfinishedCalls > 0) this.signal.interrupt(this.verdict.failure?.error);
  }

  private callsFinished(): Promise<void> {
    return (this.waiters ??= new Waiters()).wait();
  }

  private callFinished(): void {
    if (--this.unfinishedCalls === 0) this.waiters?.wake();
  }

  /** A handler that returns an Observable has finished when that has, and its last outcome counts. */
  private watchReturned(source: Observable<unknown>, pass: Pass): Observable<unknown> {
    return new Observable((subscriber) => {
      let last: Verdict | undefined;
      let hasEnded = false;
      const fail = (error: unknown): void => {
        hasEnded = true;
        if (this.isAwaited(pass, HANDLER)) this.noteThrown(verdictOfHandlerError(error), HANDLER);
        subscriber.error(error);
      };
      this.unfinishedCalls++;
      const subscription = source.subscribe({
        next: (value) => {
          if (isOutcome(value)) last = verdictOfValue(value);
          const mistake = handlerMistakeIn(value);
          if (mistake) fail(mistake);
          else subscriber.next(value);
        },
        error: fail,
        complete: () => {
          if (!hasEnded && this.isAwaited(pass, HANDLER)) this.note(last ?? ACKED, HANDLER);
          hasEnded = true;
          subscriber.complete();
        },
      });
      const finish = (): void => {
        if (!hasEnded && !last) this.interrupt(HANDLER);
        this.callFinished();
        subscription.unsubscribe();
      };
      // `firstValueFrom` unsubscribes between a source's only value and the completion that follows in the same tick.
      return () => (hasEnded ? finish() : void Promise.resolve().then(finish).catch(fail));
    });
  }
}
