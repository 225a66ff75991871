import type { Clock } from '../../core/clock.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { Limiter } from '../../core/limiter.js';
import { retryDelay } from '../../core/retry-delay.js';

/** More at once would only wait inside the store, where their time runs out. */
const CALLS_AT_ONCE = 500;

export interface StoreCall {
  /** Calls with one key are made in order. */
  readonly key: string | undefined;
  readonly handler: string;
  /** Completes "the retry store could not ...". */
  readonly purpose: string;
  attempt(): Promise<unknown> | undefined;
  /** Not called if it was given up at shutdown. */
  succeeded?(result: unknown): void;
}

/** Repeats calls to the retry store until they succeed. */
export class StoreCalls {
  private readonly limiter = new Limiter<StoreCall>(CALLS_AT_ONCE, (call) => void this.make(call));
  private readonly failing = new Map<StoreCall, string>();
  private readonly sleepers = new Set<() => void>();
  private isLastTry = false;
  private unfinished = 0;
  private readonly idle: (() => void)[] = [];
  /** How many were given up at shutdown. */
  givenUp = 0;

  constructor(
    private readonly clock: Clock,
    private readonly report: (error: OutcomesError) => void,
  ) {
    this.limiter.open();
  }

  get isIdle(): boolean {
    return this.unfinished === 0;
  }

  problem(): string | undefined {
    return this.failing.values().next().value;
  }

  push(call: StoreCall): void {
    this.unfinished++;
    this.limiter.push(call);
  }

  /** From now on a call that fails is given up. */
  stopRepeating(): void {
    this.isLastTry = true;
    for (const wake of this.sleepers) wake();
  }

  whenIdle(): Promise<void> {
    return this.isIdle ? Promise.resolve() : new Promise((resolve) => this.idle.push(resolve));
  }

  /** Makes no more calls. */
  close(): void {
    this.stopRepeating();
    this.limiter.close();
  }

  private async make(call: StoreCall): Promise<void> {
    for (let failures = 0; ; failures++) {
      let result: unknown;
      try {
        result = await call.attempt();
      } catch (cause) {
        const text = `the retry store could not ${call.purpose}: ${describeError(cause)}`;
        this.failing.set(call, text);
        this.report(new OutcomesError('STORE_FAILED', text, { handler: call.handler, cause }));
        if (!this.isLastTry) {
          await this.sleep(retryDelay(this.clock, failures));
          continue;
        }
        this.givenUp++;
        break;
      }
      call.succeeded?.(result);
      break;
    }
    this.failing.delete(call);
    this.limiter.finish(call);
    if (--this.unfinished === 0) for (const resolve of this.idle.splice(0)) resolve();
  }

  private sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        this.sleepers.delete(wake);
        timer.cancel();
        resolve();
      };
      const timer = this.clock.after(ms, wake);
      this.sleepers.add(wake);
    });
  }
}
