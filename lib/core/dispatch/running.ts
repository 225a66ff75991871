import type { Clock, Timer } from '../clock.js';

/** A run is its own list node: a `Set` that churns like this keeps rehashing, and its old tables keep runs alive. */
export interface Listed<R> {
  readonly startedAt: number;
  readonly forced: unknown;
  isRunning: boolean;
  older: R | undefined;
  newer: R | undefined;
}

/** The runs that are in a handler. They share one timeout and so expire in order, which takes only one timer. */
export class Running<R extends Listed<R>> {
  size = 0;
  private oldest: R | undefined;
  private newest: R | undefined;
  private timer: Timer | undefined;
  private readonly emptied: (() => void)[] = [];

  constructor(
    private readonly clock: Clock,
    private readonly timeout: number | false | undefined,
    private readonly expire: (run: R) => void,
  ) {}

  add(run: R): void {
    run.isRunning = true;
    run.older = this.newest;
    if (this.newest) this.newest.newer = run;
    else this.oldest = run;
    this.newest = run;
    this.size++;
    if (this.timeout && !this.timer) this.timer = this.clock.after(this.timeout, () => this.sweep());
  }

  /** False if it had been abandoned. */
  delete(run: R): boolean {
    if (!run.isRunning) return false;
    const { older, newer } = run;
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
    run.isRunning = false;
    run.older = run.newer = undefined;
    if (--this.size === 0) while (this.emptied.length > 0) this.emptied.pop()?.();
    return true;
  }

  whenEmpty(): Promise<void> {
    return this.size === 0 ? Promise.resolve() : new Promise((resolve) => this.emptied.push(resolve));
  }

  abandon(): R[] {
    return this.all().filter((run) => this.delete(run));
  }

  private all(): R[] {
    const runs: R[] = [];
    for (let run = this.oldest; run; run = run.newer) runs.push(run);
    return runs;
  }

  private sweep(): void {
    const now = this.clock.now();
    const timeLeft = (run: R): number => run.startedAt + (this.timeout as number) - now;
    const runs = this.all();
    const next = runs.find((run) => timeLeft(run) > 0);
    this.timer = next && this.clock.after(timeLeft(next), () => this.sweep());
    for (const run of runs) if (timeLeft(run) <= 0 && run.isRunning && !run.forced) this.expire(run);
  }
}
