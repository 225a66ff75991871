import Denque from 'denque';
import { Alarm, type Clock } from '../clock.js';

/** A handler that hangs must not keep all others waiting behind a run that wants to be alone. */
const PATIENCE = 30_000;

interface Applicant {
  readonly needsSolitude: boolean;
  readonly admit: (isAlone: boolean) => void;
}

const byClock = new WeakMap<Clock, Turns>();

/** Counts the runs of a whole process, so that one of them can have it to itself. */
export class Turns {
  /** The servers of one process share its clock. */
  static of(clock: Clock): Turns {
    const turns = byClock.get(clock) ?? new Turns(clock);
    byClock.set(clock, turns);
    return turns;
  }

  private readonly line = new Denque<Applicant>();
  private readonly impatience: Alarm;
  private running = 0;
  private isSolitary = false;

  private constructor(clock: Clock) {
    this.impatience = new Alarm(clock, () => this.advance(true));
  }

  /** Whether runs wait for one that is, or wants to be, alone. */
  get isExclusive(): boolean {
    return this.isSolitary || !this.line.isEmpty();
  }

  /** For a run that shares the process, when it is not `isExclusive`. */
  enter(): void {
    this.running++;
  }

  /** Resolves when the run has entered, to whether it is alone. */
  wait(needsSolitude: boolean): Promise<boolean> {
    return new Promise((admit) => {
      this.line.push({ needsSolitude, admit });
      this.advance(false);
    });
  }

  leave(): void {
    if (--this.running > 0) return;
    this.isSolitary = false;
    if (!this.line.isEmpty()) this.advance(false);
  }

  private advance(isImpatient: boolean): void {
    for (let next; !this.isSolitary && (next = this.line.peekFront());) {
      if (next.needsSolitude && this.running > 0 && !isImpatient) return this.impatience.ringIn(PATIENCE);
      this.line.shift();
      this.isSolitary = next.needsSolitude && this.running === 0;
      this.running++;
      next.admit(this.isSolitary);
    }
    this.impatience.cancel();
  }
}
