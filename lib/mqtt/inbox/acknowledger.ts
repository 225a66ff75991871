import type { Clock, Timer } from '../../core/clock.js';
import type { InboundPacket, MqttLink } from '../link.js';
import { AckQueue } from './ack-queue.js';
import type { MqttMessage } from '../message.js';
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
  private isWatching = false;
  private emptied: ((isEmpty: boolean) => void) | undefined;
  private lastHead: Receipt | undefined;
  private patience = PATIENCE;

  /** `window` is the Receive Maximum that we ask for. `store` keeps a message so that its packet can be acknowledged. */
  constructor(
    private readonly clock: Clock,
    private readonly window: number,
    private readonly store: (message: MqttMessage) => 'stored' | 'storeFull',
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

  /** Stores every message that stands before finished work, which the broker would otherwise send again. */
  unblock(): void {
    const blockers = upToLast(this.queue?.waiting() ?? [], (receipt) => receipt.hasFinishedWork);
    for (const receipt of blockers) this.storeAll(receipt);
  }

  useShortAckDelay(): void {
    this.queue?.useShortAckDelay();
  }

  flush(): void {
    this.queue?.flush();
  }

  private forgetOrphans(): void {
    for (const receipt of this.orphans.values()) receipt.holder = undefined;
    this.orphans.clear();
  }

  /** Looks for blocking deliveries in a while. */
  readonly watch = (): void => this.sweepAfter(this.patience);

  private sweepAfter(ms: number): void {
    if (this.isWatching) return;
    this.isWatching = true;
    this.clock.after(ms, () => this.sweep());
  }

  /**
   * Acknowledgements go in order, so an unfinished message holds back those behind it, and in the end the broker. This
   * stores two kinds of them: those ahead of one that has been finished for `patience`, and those that have been in a
   * full window for as long. It comes again when the next would be of either kind, or when the store had no room.
   */
  private sweep(): void {
    const receipts = this.queue?.waiting() ?? [];
    const overdue = this.clock.elapsed() - this.patience;
    const isStuck = ({ blockedSince = Infinity }: Receipt): boolean => blockedSince <= overdue;
    const filling = this.fillingWindow(receipts);
    const stale = filling.filter(({ receivedAt }) => receivedAt <= overdue);
    this.isWatching = false;
    this.lastHead = receipts.at(0);

    for (const receipt of receipts) if (isStuck(receipt)) receipt.shrink();
    const isStored = [...upToLast(receipts, isStuck), ...stale].every((receipt) => this.storeAll(receipt));
    this.patience = isStored && stale.length > 0 ? PATIENCE_WHEN_FULL : PATIENCE;

    const nextSince = receipts.reduce(
      (earliest, { blockedSince = Infinity }) => (blockedSince > overdue ? Math.min(earliest, blockedSince) : earliest),
      filling.at(stale.length)?.receivedAt ?? Infinity,
    );
    if (nextSince < Infinity) this.sweepAfter(Math.max(nextSince - overdue, PATIENCE_WHEN_FULL));
    else if (!isStored || (receipts.length >= this.window && filling.length === 0)) this.watch();
  }

  /** A full window hides the messages behind it, so no finished one would ever show that they are kept waiting. */
  private fillingWindow(receipts: Receipt[]): Receipt[] {
    const { length } = receipts;
    if (length > SMALL_WINDOW.to) {
      // A large window is full under any long backlog, which is no fault for as long as it moves.
      return length >= this.window && receipts[0] === this.lastHead ? receipts.slice(0, SMALL_WINDOW.to) : [];
    }
    return length >= this.window || (length === this.queue?.peak && length >= SMALL_WINDOW.from) ? receipts : [];
  }

  private storeAll(receipt: Receipt): boolean {
    return receipt.unsafeMessages().every((message) => this.store(message) === 'stored');
  }
}

function upToLast(receipts: readonly Receipt[], isLast: (receipt: Receipt) => boolean): Receipt[] {
  return receipts.slice(0, receipts.findLastIndex(isLast) + 1);
}
