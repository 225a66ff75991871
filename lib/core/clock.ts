export interface Timer {
  cancel(): void;
}

/** The library's only source of time and chance, so that tests can pause it. */
export interface Clock {
  /** Milliseconds since the epoch, for what is stored or shown. It may step either way. */
  now(): number;
  /** Milliseconds on a scale that never steps, for every wait within the process. */
  elapsed(): number;
  /** Calls back once `ms` have passed, never sooner. */
  after(ms: number, callback: () => void): Timer;
  /**
   * Waits at most `ms` for a batch to fill; 0 waits for the current turn of the event loop.
   * Nothing may depend on the wait: a paused clock skips it.
   */
  linger(ms: number, callback: () => void): Timer;
  /** In [0, 1). A paused clock gives 0.5, which means no jitter. */
  random(): number;
}

const LONGEST_NATIVE_TIMER = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  random: () => Math.random(),

  after(ms, callback) {
    const due = performance.now() + ms;
    const arm = (left: number): NodeJS.Timeout => setTimeout(check, Math.min(Math.ceil(left), LONGEST_NATIVE_TIMER));
    // Node's timers can fire a millisecond early.
    const check = (): void => {
      const left = due - performance.now();
      if (left > 0) timeout = arm(left);
      else callback();
    };
    let timeout = arm(Math.max(ms, 0));
    return { cancel: () => clearTimeout(timeout) };
  },

  linger(ms, callback) {
    if (ms === 0) {
      const immediate = setImmediate(callback);
      return { cancel: () => clearImmediate(immediate) };
    }
    const timeout = setTimeout(callback, ms);
    return { cancel: () => clearTimeout(timeout) };
  },
};

/** A view of a clock whose timers can be ended together, so that a closed owner leaves none behind. */
export class ClockScope implements Clock {
  private readonly timers = new Set<Timer>();
  private ended = false;

  constructor(private readonly clock: Clock) {}

  now(): number {
    return this.clock.now();
  }

  elapsed(): number {
    return this.clock.elapsed();
  }

  random(): number {
    return this.clock.random();
  }

  after(ms: number, callback: () => void): Timer {
    return this.track('after', ms, callback);
  }

  linger(ms: number, callback: () => void): Timer {
    return this.track('linger', ms, callback);
  }

  /** Cancels every timer, and those set later. */
  end(): void {
    this.ended = true;
    for (const timer of this.timers) timer.cancel();
    this.timers.clear();
  }

  private track(kind: 'after' | 'linger', ms: number, callback: () => void): Timer {
    if (this.ended) return { cancel: () => undefined };
    const timer = this.clock[kind](ms, () => {
      this.timers.delete(timer);
      callback();
    });
    this.timers.add(timer);
    return {
      cancel: () => {
        this.timers.delete(timer);
        timer.cancel();
      },
    };
  }
}

/** A time since the epoch, on the scale of `elapsed`. */
export function toElapsed(clock: Clock, time: number): number {
  return time - clock.now() + clock.elapsed();
}

export function toEpoch(clock: Clock, elapsed: number): number {
  return Math.round(elapsed - clock.elapsed() + clock.now());
}

/** One timer that is only ever brought forward. Times are on the scale of `elapsed`. */
export class Alarm {
  private timer: Timer | undefined;
  private ringsAt = Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly ring: () => void,
  ) {}

  ringBy(time: number): void {
    if (time >= this.ringsAt) return;
    this.timer?.cancel();
    this.ringsAt = time;
    const wait = time - this.clock.elapsed();
    this.timer = wait > 0 ? this.clock.after(wait, this.fire) : this.clock.linger(0, this.fire);
  }

  ringIn(ms: number): void {
    this.ringBy(this.clock.elapsed() + ms);
  }

  cancel(): void {
    this.timer?.cancel();
    this.ringsAt = Infinity;
  }

  private readonly fire = (): void => {
    this.ringsAt = Infinity;
    this.ring();
  };
}

export function sleep(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => clock.after(ms, resolve));
}

/** `Clock.linger` as a promise. */
export function lingerFor(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => clock.linger(ms, resolve));
}

/** Whether `work` was fulfilled within `ms`. Rejects if it does so in that time. */
export function finishesWithin(clock: Clock, ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const timer = clock.after(ms, () => resolve(false));
    void work.then(() => resolve(true), reject).finally(() => timer.cancel());
  });
}
