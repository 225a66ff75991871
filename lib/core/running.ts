import type { Clock, Timer } from './clock.js';
import type { Run } from './run.js';

/** The runs that are in a handler. They share one timeout and so expire in order, which takes only one timer. */
export class Running<R extends Pick<Run, 'startedAt' | 'forced'>> {
  private readonly runs = new Set<R>();
  private timer: Timer | undefined;
  private emptied: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly timeout: number | false | undefined,
    private readonly expire: (run: R) => void,
  ) {}

  get size(): number {
    return this.runs.size;
  }

  add(run: R): void {
    this.runs.add(run);
    if (this.timeout && !this.timer) this.timer = this.clock.after(this.timeout, () => this.sweep());
  }

  /** False if it had been abandoned. */
  delete(run: R): boolean {
    const had = this.runs.delete(run);
    if (this.runs.size === 0) this.emptied?.();
    return had;
  }

  whenEmpty(): Promise<void> {
    return this.runs.size === 0 ? Promise.resolve() : new Promise((resolve) => (this.emptied = resolve));
  }

  abandon(): R[] {
    const runs = [...this.runs];
    this.runs.clear();
    return runs;
  }

  private sweep(): void {
    const now = this.clock.now();
    for (const run of this.runs) {
      const left = run.startedAt + (this.timeout as number) - now;
      if (left > 0) return void (this.timer = this.clock.after(left, () => this.sweep()));
      if (!run.forced) this.expire(run);
    }
    this.timer = undefined;
  }
}
