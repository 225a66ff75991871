import type { Delivery } from '../delivery.js';
import { Limiter } from '../limiter.js';
import type { Run } from './run.js';

/**
 * Decides when each of a handler's runs may start. Nowhere else in the core does a message wait, and waiting here spends
 * no attempt. It begins shut.
 */
export class Gate<D extends Delivery> {
  private readonly limiter: Limiter<Run<D>>;
  private isClosed = false;

  constructor(concurrency: number, admit: (run: Run<D>) => void) {
    this.limiter = new Limiter(concurrency, (run) => {
      if (run.message.begin()) admit(run);
      else this.limiter.finish(run);
    });
  }

  get queued(): number {
    return this.limiter.queued;
  }

  enter(run: Run<D>): void {
    if (this.isClosed) return run.message.release();
    this.limiter.push(run);
    run.forgetPayload();
  }

  /** Frees the slot and the key of a run that was admitted. */
  leave(run: Run<D>): void {
    this.limiter.finish(run);
  }

  open(): void {
    this.limiter.open();
  }

  /** Gives back what waits, and all that comes later. */
  close(): void {
    this.isClosed = true;
    for (const run of this.limiter.close()) run.message.release();
  }
}
