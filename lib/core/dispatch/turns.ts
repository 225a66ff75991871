import Denque from 'denque';
import { Alarm, type Clock } from '../clock.js';
import type { Precaution } from '../message.js';

/** A handler that hangs must not keep all others waiting, whether it is the one that is alone or one in its way. */
const PATIENCE = { forOthers: 30_000, whenAlone: 120_000 };

type Wish = Pick<Precaution, 'needsSolitude' | 'crowded'>;

const byClock = new WeakMap<Clock, Turns>();

/** Counts the runs of a whole process, so that one of them can have it to itself. */
export class Turns {
  /** The servers of one process share its clock. */
  static of(clock: Clock): Turns {
    const turns = byClock.get(clock) ?? new Turns(clock);
    byClock.set(clock, turns);
    return turns;
  }

  private readonly line = new Denque<{ wish: Wish | undefined; admit: (isAlone: boolean) => void }>();
  private readonly impatience: Alarm;
  private running = 0;
  private alone: Wish | undefined;

  private constructor(clock: Clock) {
    this.impatience = new Alarm(clock, () => {
      this.alone?.crowded();
      this.alone = undefined;
      this.advance(true);
    });
  }

  /** Whether runs wait for one that is, or wants to be, alone. */
  get isExclusive(): boolean {
    return this.alone !== undefined || !this.line.isEmpty();
  }

  /** For a run that shares the process, when it is not `isExclusive`. */
  enter(): void {
    this.running++;
  }

  /** Resolves when the run has entered, to whether it is alone. */
  wait(wish: Wish | undefined): Promise<boolean> {
    return new Promise((admit) => {
      this.line.push({ wish, admit });
      this.advance(false);
    });
  }

  leave(): void {
    if (--this.running > 0 || !this.isExclusive) return;
    this.alone = undefined;
    this.impatience.cancel();
    this.advance(false);
  }

  private advance(isImpatient: boolean): void {
    for (let next; !this.alone && (next = this.line.peekFront());) {
      const needsSolitude = next.wish?.needsSolitude;
      if (needsSolitude && this.running > 0 && !isImpatient) return this.impatience.ringIn(PATIENCE.forOthers);
      this.line.shift();
      this.alone = needsSolitude && this.running === 0 ? next.wish : undefined;
      this.running++;
      next.admit(this.alone !== undefined);
    }
    if (this.alone && !this.line.isEmpty()) this.impatience.ringIn(PATIENCE.whenAlone);
  }
}
