import { Heap } from 'heap-js';
import type { Clock, Timer } from '../core/clock.js';
import { nextTurn, realImmediate } from './real-time.js';

class PausedTimer implements Timer {
  constructor(
    public callback: (() => void) | undefined,
    readonly dueAt: number,
    readonly order: number,
  ) {}

  cancel(): void {
    this.callback = undefined;
  }

  fire(): void {
    const { callback } = this;
    this.cancel();
    callback?.();
  }
}

/** A clock that moves only when it is told to. What needs no time to pass still happens by itself. */
export class PausedClock implements Clock {
  private readonly timers = new Heap<PausedTimer>((a, b) => a.dueAt - b.dueAt || a.order - b.order);
  private order = 0;
  private pendingNow = 0;

  constructor(private time: number = Date.now()) {}

  now(): number {
    return this.time;
  }

  elapsed(): number {
    return this.time;
  }

  random(): number {
    return 0.5;
  }

  after(ms: number, callback: () => void): Timer {
    if (ms <= 0) return this.linger(0, callback);
    const timer = new PausedTimer(callback, this.time + ms, this.order++);
    this.timers.push(timer);
    return timer;
  }

  linger(_ms: number, callback: () => void): Timer {
    const timer = new PausedTimer(callback, this.time, 0);
    this.pendingNow++;
    realImmediate(() => {
      this.pendingNow--;
      timer.fire();
    });
    return timer;
  }

  /** Resolves when nothing is left that needs no time. */
  async settle(): Promise<void> {
    do await nextTurn();
    while (this.pendingNow > 0);
  }

  /** Moves on by `ms`, stopping at each timer until `settle` has resolved. */
  async advance(ms: number, settle: () => Promise<void> = () => this.settle()): Promise<void> {
    const target = this.time + ms;
    await settle();
    while (this.fireNext(target)) await settle();
    this.time = Math.max(this.time, target);
  }

  /** Moves to the next timer and fires it, unless there is none up to `limit`. */
  fireNext(limit: number): boolean {
    while (this.timers.length > 0 && !this.timers.peek()?.callback) this.timers.pop();
    const next = this.timers.peek();
    if (!next || next.dueAt > limit) return false;
    this.time = Math.max(this.time, next.dueAt);
    while (this.timers.peek()?.dueAt === next.dueAt) this.timers.pop()?.fire();
    return true;
  }
}
