import Denque from 'denque';

export interface Job {
  readonly key: string | undefined;
}

/** Starts jobs in arrival order: at most `concurrency` at once, and one at a time for each key. It begins closed. */
export class Limiter<J extends Job> {
  private readonly ready = new Denque<J>();
  /** For each key that is ready or running, the jobs behind it. */
  private readonly lanes = new Map<string, Denque<J> | undefined>();
  private inLanes = 0;
  private running = 0;
  private isOpen = false;
  private draining = false;

  constructor(
    private readonly concurrency: number,
    private readonly start: (job: J) => void,
  ) {}

  get queued(): number {
    return this.ready.length + this.inLanes;
  }

  push(job: J): void {
    const { key } = job;
    if (key !== undefined) {
      if (this.lanes.has(key)) return this.joinLane(key, job);
      this.lanes.set(key, undefined);
    }
    this.ready.push(job);
    this.drain();
  }

  /** Frees the slot and the key of a job that was started. May be called from within `start`. */
  finish({ key }: J): void {
    this.running--;
    if (key !== undefined) {
      const next = this.lanes.get(key)?.shift();
      if (next) {
        this.inLanes--;
        this.ready.push(next);
      } else this.lanes.delete(key);
    }
    this.drain();
  }

  open(): void {
    this.isOpen = true;
    this.drain();
  }

  /** Starts nothing more, and returns the jobs that were queued. */
  close(): J[] {
    this.isOpen = false;
    const queued = [this.ready, ...this.lanes.values()].flatMap((jobs) => jobs?.toArray() ?? []);
    this.ready.clear();
    this.lanes.clear();
    this.inLanes = 0;
    return queued;
  }

  private joinLane(key: string, job: J): void {
    const lane = this.lanes.get(key) ?? new Denque<J>();
    this.lanes.set(key, lane);
    lane.push(job);
    this.inLanes++;
  }

  private drain(): void {
    // A job that finishes at once comes back here; looping instead keeps the stack flat.
    if (this.draining) return;
    this.draining = true;
    try {
      while (this.isOpen && this.running < this.concurrency && !this.ready.isEmpty()) {
        this.running++;
        this.start(this.ready.shift() as J);
      }
    } finally {
      this.draining = false;
    }
  }
}
