import Denque from 'denque';
import type { PublishedMessage } from './model.js';

export interface Entry {
  readonly message: PublishedMessage;
  readonly lane: Lane;
  /** Its place among all that the lane has had. */
  readonly place: number;
  /** Nacks and lapsed leases. */
  failures: number;
  /** Of its latest delivery, while that is leased. */
  ackId: string | undefined;
  isAcked: boolean;
}

/** The messages of one ordering key, or a single message that has none. */
export interface Lane {
  readonly key: string;
  readonly entries: Denque<Entry>;
  /** The place of the first entry. */
  start: number;
  /** How many entries at the front are out. No more leave until all of them are settled. */
  sent: number;
  /** Waits for the retry policy's backoff. */
  pauses: number;
  isReady: boolean;
}

/** A subscription's messages, and which of them may be delivered next. */
export class Backlog {
  unacked = 0;
  private readonly ready = new Denque<Lane>();
  private readonly lanes = new Map<string, Lane>();

  get hasReady(): boolean {
    return !this.ready.isEmpty();
  }

  add(message: PublishedMessage, key: string): void {
    let lane = this.lanes.get(key);
    if (!lane) {
      lane = { key, entries: new Denque(), start: 0, sent: 0, pauses: 0, isReady: false };
      if (key !== '') this.lanes.set(key, lane);
    }
    const place = lane.start + lane.entries.length;
    lane.entries.push({ message, lane, place, failures: 0, ackId: undefined, isAcked: false });
    this.unacked++;
    this.offer(lane);
  }

  /** Hands out messages, each key's in order, until `deliver` answers that there is no room for another. */
  take(deliver: (entry: Entry) => boolean): void {
    let hasRoom = true;
    while (hasRoom && this.hasReady) {
      const lane = this.ready.shift() as Lane;
      lane.isReady = false;
      while (hasRoom && lane.sent < lane.entries.length) hasRoom = deliver(lane.entries.peekAt(lane.sent++) as Entry);
    }
  }

  isFirst(entry: Entry): boolean {
    return entry.place === entry.lane.start;
  }

  /** An acknowledged message stays until those before it are too, as their redelivery would bring it back. */
  acknowledge(entry: Entry): void {
    const { lane } = entry;
    entry.isAcked = true;
    this.unacked--;
    while (lane.entries.peekFront()?.isAcked) {
      lane.entries.shift();
      lane.start++;
      lane.sent--;
    }
    if (lane.entries.isEmpty()) this.lanes.delete(lane.key);
    else this.offer(lane);
  }

  /** Takes a message back, with every later one of its key that is out. Returns the function that lets them go again. */
  recall({ lane, place }: Entry, revoke: (entry: Entry) => void): () => void {
    while (lane.start + lane.sent > place) {
      const entry = lane.entries.peekAt(--lane.sent) as Entry;
      if (entry.isAcked) this.unacked++;
      entry.isAcked = false;
      revoke(entry);
    }
    lane.pauses++;
    return () => {
      lane.pauses--;
      this.offer(lane);
    };
  }

  private offer(lane: Lane): void {
    if (lane.isReady || lane.sent > 0 || lane.pauses > 0) return;
    lane.isReady = true;
    this.ready.push(lane);
  }
}
