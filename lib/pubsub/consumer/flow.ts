import type { FlowLimits } from '../options.js';

/** What a server that ignores flow control, as Google's emulator does, may send beyond a grant. */
const TOLERATED_MESSAGES = 1000;
const TOLERATED_BYTES = 10_000_000;
/** Spare room is worth one more stream once it is this share of all the room. */
const WORTH_A_STREAM = 1 / 8;

/** Unsettled deliveries. A held one keeps no body, but the service still counts it against its stream. */
export class Tally {
  count = 0;
  bytes = 0;
  held = 0;
  heldBytes = 0;

  add(sign: 1 | -1, bytes: number, isHeld: boolean): void {
    this.count += sign;
    this.bytes += sign * bytes;
    if (!isHeld) return;
    this.held += sign;
    this.heldBytes += sign * bytes;
  }
}

/** The limits that a stream was opened with, which it keeps for life, and how much of them is taken. */
export class Grant extends Tally {
  isLive = true;

  constructor(
    readonly maxMessages: number,
    readonly maxBytes: number,
  ) {
    super();
  }

  /** The service sends nothing more, so closing the stream strands no message on its way. */
  get isFull(): boolean {
    return this.count >= this.maxMessages || this.bytes >= this.maxBytes;
  }

  get isMostlyHeld(): boolean {
    return 2 * this.held >= this.maxMessages || 2 * this.heldBytes >= this.maxBytes;
  }

  get isOverrun(): boolean {
    return this.count > this.maxMessages + TOLERATED_MESSAGES || this.bytes > this.maxBytes + TOLERATED_BYTES;
  }
}

/**
 * Shares a subscription's limits among its streams. The service counts for each stream alone and forgets a closed one,
 * so a new stream gets only the room that is left, and closing a stream is how its holds make room for fresh messages.
 */
export class Flow {
  readonly total = new Tally();
  readonly capacity: number;
  private readonly live = new Set<Grant>();

  constructor(private readonly limits: FlowLimits) {
    this.capacity = limits.maxOutstanding + limits.extraHeld;
  }

  get isSaturated(): boolean {
    return this.total.held >= this.capacity;
  }

  /** How many deliveries the open streams allow besides their holds. */
  get window(): number {
    let window = 0;
    for (const grant of this.live) window += grant.maxMessages - grant.held;
    return window;
  }

  /** The limits for one more stream, if one should open now. */
  grant(): Grant | undefined {
    const { maxOutstanding, maxOutstandingBytes, streams } = this.limits;
    const { room, spare } = this.measure();
    const share = Math.ceil(maxOutstanding / streams);
    if (spare < (this.live.size < streams ? 1 : Math.max(1, Math.min(share, room * WORTH_A_STREAM)))) return undefined;
    const messages = Math.min(spare, share);
    const grant = new Grant(messages, Math.ceil((maxOutstandingBytes * messages) / maxOutstanding));
    this.live.add(grant);
    return grant;
  }

  revoke(grant: Grant): void {
    grant.isLive = false;
    this.live.delete(grant);
  }

  /** Whether holds take up this stream while the limits have room for a new one. */
  isClogged(grant: Grant): boolean {
    return grant.isMostlyHeld && this.measure(grant).spare >= 1;
  }

  /** The room for deliveries that are in memory, and how much of it nothing has claimed. */
  private measure(closing?: Grant): { room: number; spare: number } {
    const { maxOutstanding, maxOutstandingBytes } = this.limits;
    let { count, bytes, held, heldBytes } = this.total;
    let granted = 0;
    for (const grant of this.live) {
      if (grant === closing) continue;
      granted += grant.maxMessages;
      count -= grant.count;
      bytes -= grant.bytes;
      held -= grant.held;
      heldBytes -= grant.heldBytes;
    }
    // What is left in the four sums came on streams that have closed.
    const room = Math.min(maxOutstanding, this.capacity - held);
    const taken = Math.max(count - held, Math.floor(((bytes - heldBytes) * maxOutstanding) / maxOutstandingBytes));
    return { room, spare: room - granted - taken };
  }
}
