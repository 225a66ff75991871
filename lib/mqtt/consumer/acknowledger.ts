import type { Clock, Timer } from '../../core/clock.js';
import type { InboundPacket, MqttLink } from '../link.js';
import { AckQueue } from './ack-queue.js';
import type { MqttMessage } from './message.js';
import type { Receipt } from './receipt.js';

const PATIENCE = 1000;
/** While parked deliveries keep filling a small window, a second for each window would starve the other handlers. */
const PATIENCE_WHEN_FULL = 100;
/** Brokers keep their window to themselves, and the usual ones lie in this range. */
const SMALL_WINDOW = { from: 10, to: 256 };
/** How long after a reconnect the broker may take to send a packet again. */
const REDELIVERY_TIME = 60_000;

/** Keeps acknowledgements moving: past deliveries that block them, and from one connection to the next. */
export class Acknowledger {
  private queue: AckQueue | undefined;
  /** What earlier connections left unacknowledged, by packet id. */
  private readonly orphans = new Map<number, Receipt>();
  private orphanTimer: Timer | undefined;
  private sweepTimer: Timer | undefined;
  private emptied: ((isEmpty: boolean) => void) | undefined;
  private patience = PATIENCE;

  /** `window` is the Receive Maximum that we ask for. `secure` parks a message, or is false where it cannot yet. */
  constructor(
    private readonly clock: Clock,
    private readonly window: number,
    private readonly secure: (message: MqttMessage) => boolean,
  ) {}

  setLink(link: MqttLink | undefined): void {
    this.orphanTimer?.cancel();
    for (const receipt of this.queue?.close() ?? []) this.orphans.set(receipt.packetId, receipt);
    this.queue = link && new AckQueue(link, this.clock, this.watch);
    if (!link) return this.emptied?.(false);
    if (!link.features.sessionPresent) this.forgetOrphans();
    if (this.orphans.size > 0) this.orphanTimer = this.clock.after(REDELIVERY_TIME, () => this.forgetOrphans());
  }

  /** Resolves to true when every packet is finished, or to false when the connection ends first. */
  whenEmpty(): Promise<boolean> {
    const { queue } = this;
    if (!queue?.length) return Promise.resolve(queue !== undefined);
    return new Promise((resolve) => {
      this.emptied = resolve;
      queue.onEmpty = () => resolve(true);
    });
  }

  /**
   * Whether the packet is one that we have already, in which case its first receipt stands for it.
   * One whose acknowledgement was written never is: the broker may have given its id to a twin.
   */
  reattach(packet: InboundPacket): boolean {
    const receipt = this.orphans.size > 0 ? this.orphans.get(packet.messageId as number) : undefined;
    if (!receipt) return false;
    this.orphans.delete(receipt.packetId);
    receipt.holder = undefined;
    if (!receipt.isRedeliveredAs(packet)) return false;
    this.push(receipt);
    return true;
  }

  push(receipt: Receipt): void {
    this.queue?.push(receipt);
  }

  /** Secures every message that stands before finished work, which the broker would otherwise send again. */
  unblock(): void {
    for (const receipt of blockers(this.queue?.waiting() ?? [])) this.secureAll(receipt);
  }

  flush(): void {
    this.queue?.flush();
  }

  private forgetOrphans(): void {
    for (const receipt of this.orphans.values()) receipt.holder = undefined;
    this.orphans.clear();
  }

  /** Looks for blocking deliveries in a while. */
  readonly watch = (): void => {
    this.sweepTimer ??= this.clock.after(this.patience, () => this.sweep());
  };

  private sweep(): void {
    const receipts = this.queue?.waiting() ?? [];
    const isFull = this.fillsWindow(receipts.length);
    const overdue = this.clock.now() - this.patience;
    const suspects = isFull
      ? receipts.slice(0, Math.max(SMALL_WINDOW.to, blockers(receipts).length))
      : blockers(receipts);
    this.sweepTimer = undefined;
    for (const receipt of receipts) if (receipt.isFinished) receipt.shrink();
    const isSecured = suspects.every((receipt) => receipt.receivedAt > overdue || this.secureAll(receipt));

    const young = suspects.find(({ receivedAt }) => receivedAt > overdue);
    if (!isFull || !isSecured) this.patience = PATIENCE;
    else if (young !== suspects[0]) this.patience = PATIENCE_WHEN_FULL;
    if (young || !isSecured) this.watch();
  }

  /** A full window hides the messages behind it, so no finished one would ever show that they are kept waiting. */
  private fillsWindow(unacknowledged: number): boolean {
    if (unacknowledged >= this.window) return true;
    const peak = this.queue?.peak ?? 0;
    return unacknowledged === peak && peak >= SMALL_WINDOW.from && peak <= SMALL_WINDOW.to;
  }

  private secureAll(receipt: Receipt): boolean {
    return receipt.unsafeMessages().every((message) => this.secure(message));
  }
}

function blockers(receipts: readonly Receipt[]): Receipt[] {
  return receipts.slice(0, receipts.findLastIndex((receipt) => receipt.hasFinishedWork()) + 1);
}
