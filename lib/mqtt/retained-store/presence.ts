import { randomUUID } from 'node:crypto';
import type { Clock, Timer } from '../../core/clock.js';
import type { StoreConnection } from './store-connection.js';

export const BEAT = 10_000;
/** An owner whose mark has not changed for this long is gone. No two clocks are compared. */
export const SILENCE = 3 * BEAT;
/** The mark of an owner that has left, or that nobody is, whose records any replica may adopt at once. */
export const FREE = 'free';

/** Writes marks that name their owner and their process, and that each differ from the one before. */
export class Signature {
  private readonly start: string;
  private count = 0;

  constructor(owner: string) {
    this.start = `${owner} ${randomUUID()} `;
  }

  next(): string {
    return this.start + this.count++;
  }

  isOn(mark: string | undefined): boolean {
    return mark?.startsWith(this.start) ?? false;
  }
}

/** Keeps an owner's mark fresh while it has records, which tells other replicas to leave them alone. */
export class Presence {
  private marking: Promise<void> | undefined;
  private timer: Timer | undefined;
  private hasLeft = false;

  constructor(
    readonly owner: string,
    private readonly connection: StoreConnection,
    private readonly clock: Clock,
    private readonly hasRecords: () => boolean,
    readonly signature = new Signature(owner),
  ) {}

  get isMarked(): boolean {
    return this.marking !== undefined;
  }

  /** Resolves once there is a mark, without which nobody would look for this owner's records. */
  ensure(): Promise<void> {
    return this.marking ?? this.beat();
  }

  beat(): Promise<void> {
    if (this.hasLeft) return Promise.resolve();
    this.timer?.cancel();
    this.timer = this.clock.after(
      BEAT,
      () => void (this.hasRecords() ? this.beat() : this.stopBeating().catch(() => undefined)),
    );
    const marking = (this.marking = this.connection.post('owners', this.owner, this.signature.next()));
    marking.catch(() => {
      if (this.marking === marking) this.marking = undefined;
    });
    return marking;
  }

  /** Frees the records that are left, so that other replicas need not wait for the silence. */
  leave(): Promise<void> {
    this.hasLeft = true;
    return this.stopBeating();
  }

  private async stopBeating(): Promise<void> {
    this.timer?.cancel();
    if (!this.isMarked) return;
    this.marking = undefined;
    await this.connection.post('owners', this.owner, this.hasRecords() ? FREE : undefined);
  }
}
