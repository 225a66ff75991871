import type { Clock, Timer } from '../../core/clock.js';
import type { Backend } from './backend.js';
import { FREE, newMark } from './records.js';

export const BEAT = 10_000;

/** Keeps this owner's mark fresh while it has records, which tells other replicas to leave them alone. */
export class Presence {
  /** The records in this owner's area. */
  readonly ids = new Set<string>();
  private marking: Promise<void> | undefined;
  private timer: Timer | undefined;
  private isPinned = true;
  private hasLeft = false;

  constructor(
    private readonly owner: string,
    private readonly backend: Backend,
    private readonly clock: Clock,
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
    this.timer = this.clock.after(BEAT, () => this.tick());
    const marking = (this.marking = this.backend.mark(this.owner, newMark(this.owner)));
    marking.catch(() => {
      if (this.marking === marking) this.marking = undefined;
    });
    return marking;
  }

  /** The mark stays, whatever `ids` says, while the area may hold records that are not in it. */
  pin(isPinned: boolean): void {
    this.isPinned = isPinned;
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
    await this.backend.mark(this.owner, this.hasRecords ? FREE : undefined).catch(() => undefined);
  }

  private get hasRecords(): boolean {
    return this.isPinned || this.ids.size > 0;
  }

  private tick(): void {
    void (this.hasRecords ? this.beat() : this.stopBeating());
  }
}
