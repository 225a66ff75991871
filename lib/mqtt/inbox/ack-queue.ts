import Denque from 'denque';
import type { Clock, Timer } from '../../core/clock.js';
import type { MqttLink } from '../link.js';
import type { Receipt, ReceiptHolder } from './receipt.js';

/** A write costs more than all else that a message does, so acknowledgements wait this long for company. */
const LINGER = 1;
/** Longer only after a batch this large: under Nagle's algorithm a broker's next message can wait for our write. */
const BUSY = { batch: 20, linger: 5 };
const FULL_BATCH = 500;
/** Every so many batches wait regardless, which shows whether the broker's window is larger than it seemed. */
const PROBE_EVERY = 64;

/** Acknowledges one connection's packets in the order in which they came, as MQTT demands, and in batches. */
export class AckQueue implements ReceiptHolder {
  /** The most that the broker has left unacknowledged at once. It does not say what its window is. */
  peak = 0;
  onEmpty: (() => void) | undefined = undefined;
  private readonly receipts = new Denque<Receipt>();
  private batch: Receipt[] = [];
  private batches = 0;
  private timer: Timer | undefined;
  private isHurried = false;
  private isBusy = false;
  private isAwaited = false;
  private isClosed = false;

  /** `mayBeBlocked` is called whenever a receipt joins the queue, or finishes behind one that has not. */
  constructor(
    private readonly link: Pick<MqttLink, 'acknowledge'>,
    private readonly clock: Clock,
    private readonly mayBeBlocked: () => void,
  ) {}

  get length(): number {
    return this.receipts.length;
  }

  push(receipt: Receipt): void {
    receipt.holder = this;
    this.receipts.push(receipt);
    this.peak = Math.max(this.peak, this.receipts.length + this.batch.length);
    this.mayBeBlocked();
    if (receipt.isFinished) this.finished(receipt);
  }

  finished(receipt: Receipt): void {
    const { receipts, batch } = this;
    if (this.isClosed) return;
    if (receipts.peekFront() !== receipt) {
      receipt.blockedSince = this.clock.elapsed();
      return this.mayBeBlocked();
    }
    do batch.push(receipts.shift() as Receipt);
    while (receipts.peekFront()?.isFinished);
    if (this.onEmpty && receipts.isEmpty()) this.onEmpty();

    if (this.isHurried) return;
    const crowdsWindow = batch.length * 2 >= this.peak && this.batches % PROBE_EVERY !== 0;
    if (crowdsWindow || batch.length >= FULL_BATCH) {
      this.isHurried = true;
      this.timer?.cancel();
      this.timer = this.clock.linger(0, this.flush);
    } else this.timer ??= this.clock.linger(this.isBusy && !this.isAwaited ? BUSY.linger : LINGER, this.flush);
  }

  /** The broker may hold the next retry copy until we acknowledge, so the longer wait would cap the retry rate. */
  useShortAckDelay(): void {
    this.isAwaited = true;
  }

  /** The receipts from the first unfinished one on. */
  waiting(): Receipt[] {
    return this.receipts.toArray();
  }

  readonly flush = (): void => {
    const batch = this.takeBatch();
    if (batch.length > 0) this.link.acknowledge(batch.map(({ packetId }) => packetId));
  };

  /** Acknowledges nothing more, and returns the receipts whose acknowledgement was never written. */
  close(): Receipt[] {
    this.isClosed = true;
    const unwritten = this.takeBatch().concat(this.waiting());
    this.receipts.clear();
    return unwritten;
  }

  private takeBatch(): Receipt[] {
    const { batch } = this;
    this.timer?.cancel();
    this.timer = undefined;
    this.isHurried = false;
    this.isBusy = batch.length >= BUSY.batch && !this.isAwaited;
    this.isAwaited = false;
    this.batch = [];
    this.batches++;
    return batch;
  }
}
