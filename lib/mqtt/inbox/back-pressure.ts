import { OutcomesError } from '../../core/errors.js';
import type { InboundPacket, LinkSource } from '../link.js';

/** About what the objects around one payload take. */
const MESSAGE_OVERHEAD = 1000;
const RESUME_SHARE = 0.9;

export function weightOf(packet: InboundPacket): number {
  return (packet.length ?? packet.payload.length) + MESSAGE_OVERHEAD;
}

/**
 * Stops reading while too many bytes wait for handlers or for the store.
 * What waits for an answer on the paused link must not be counted, or reading would never resume.
 */
export class BackPressure {
  isPaused = false;
  private bytes = 0;

  constructor(
    private limit: number,
    private readonly connection: LinkSource,
    private readonly onPause: (problem: OutcomesError) => void,
  ) {}

  problem(): string | undefined {
    if (!this.isPaused) return undefined;
    return (
      `Reading is paused, as unsettled messages have reached maxQueuedBytes (${this.limit}), and the broker drops what ` +
      `its own queue cannot hold. Raise concurrency or maxQueuedBytes, or add replicas.`
    );
  }

  /** A negative number takes bytes off. */
  add(bytes: number): void {
    this.bytes += bytes;
    if (this.isPaused ? this.bytes > this.limit * RESUME_SHARE : this.bytes < this.limit) return;
    this.isPaused = !this.isPaused;
    if (!this.isPaused) return this.connection.link?.resume();
    this.connection.link?.pause();
    this.onPause(new OutcomesError('INTAKE_PAUSED', this.problem() as string));
  }

  /** For when nothing that arrives is kept any more. */
  lift(): void {
    this.limit = Infinity;
    this.add(0);
  }
}
