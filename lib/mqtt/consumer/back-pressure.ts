import { OutcomesError } from '../../core/errors.js';
import type { InboundPacket, MqttLink } from '../link.js';

/** About what the objects around one payload take. */
export const MESSAGE_OVERHEAD = 600;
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
  private link: MqttLink | undefined;

  constructor(
    private limit: number,
    private readonly onPause: (problem: OutcomesError) => void,
  ) {}

  setLink(link: MqttLink | undefined): void {
    this.link = link;
    if (this.isPaused) link?.pause();
  }

  problem(): string | undefined {
    if (!this.isPaused) return undefined;
    return (
      `Reading is paused, as unsettled messages have reached maxQueuedBytes (${this.limit}), and the broker drops what ` +
      `its own queue cannot hold. Raise concurrency or maxQueuedBytes, or add replicas.`
    );
  }

  add(bytes: number): void {
    this.bytes += bytes;
    if (this.bytes < this.limit || this.isPaused) return;
    this.isPaused = true;
    this.link?.pause();
    this.onPause(new OutcomesError('INTAKE_PAUSED', this.problem() as string));
  }

  remove(bytes: number): void {
    this.bytes -= bytes;
    if (!this.isPaused || this.bytes > this.limit * RESUME_SHARE) return;
    this.isPaused = false;
    this.link?.resume();
  }

  /** For when nothing that arrives is kept any more. */
  lift(): void {
    this.limit = Infinity;
    this.remove(0);
  }
}
