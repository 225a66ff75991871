import type { Delivery } from '../delivery.js';
import { Limiter } from '../limiter.js';
import type { Precaution } from '../message.js';
import type { Run } from './run.js';
import type { Turns } from './turns.js';

/**
 * Decides when each of a handler's runs may start. Nowhere else in the core does a message wait, and waiting here spends
 * no attempt. It begins shut.
 */
export class Gate<D extends Delivery> {
  private readonly limiter: Limiter<Run<D>>;
  /** The runs that have a slot, and wait for their turn in the process or for a precaution. */
  private readonly preparing = new Set<Run<D>>();
  private readonly precautions = new Map<Run<D>, Precaution>();
  private isClosed = false;

  constructor(
    concurrency: number,
    private readonly turns: Turns,
    private readonly admit: (run: Run<D>) => void,
  ) {
    this.limiter = new Limiter(concurrency, (run) => {
      const precaution = run.message.precaution();
      if (precaution || turns.isExclusive) return void this.prepare(run, precaution);
      turns.enter();
      this.begin(run);
    });
  }

  get queued(): number {
    return this.limiter.queued + this.preparing.size;
  }

  problem(): string | undefined {
    if (this.preparing.size === 0 || !this.turns.isExclusive) return undefined;
    return 'Messages wait while others run one at a time, to find the one that has been ending the process.';
  }

  enter(run: Run<D>): void {
    if (this.isClosed) return run.message.release();
    this.limiter.push(run);
    run.forgetPayload();
  }

  /** Frees the slot and the key of a run that was admitted. */
  leave(run: Run<D>): void {
    if (this.precautions.size > 0) {
      this.precautions.get(run)?.after();
      this.precautions.delete(run);
    }
    this.turns.leave();
    this.limiter.finish(run);
  }

  open(): void {
    this.limiter.open();
  }

  /** Gives back what waits, and all that comes later. */
  close(): void {
    this.isClosed = true;
    const waiting = [...this.preparing, ...this.limiter.close()];
    this.preparing.clear();
    for (const run of waiting) run.message.release();
  }

  private async prepare(run: Run<D>, precaution: Precaution | undefined): Promise<void> {
    this.preparing.add(run);
    const isAlone = await this.turns.wait(precaution);
    if (precaution && !this.isClosed) {
      this.precautions.set(run, precaution);
      await precaution.before(isAlone);
    }
    if (this.preparing.delete(run)) this.begin(run);
    else this.leave(run);
  }

  private begin(run: Run<D>): void {
    if (run.message.begin()) this.admit(run);
    else this.leave(run);
  }
}
