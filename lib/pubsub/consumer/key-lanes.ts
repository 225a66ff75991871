import Denque from 'denque';
import type { Clock, Timer } from '../../core/clock.js';

/** How long later messages wait for one that was handed back. It may have gone to another replica, or a dead letter. */
const RETURN_PATIENCE = 30_000;

interface Keyed {
  readonly id: string;
  readonly key: string | undefined;
}

export interface LaneActions<Item> {
  run(item: Item): void;
  /** It waits behind a hold, and so becomes one. */
  hold(item: Item): void;
  handBack(item: Item, seconds: number): void;
  /** Later messages of a key go on without one that did not come back. */
  gaveUp(waiting: Item): void;
}

interface Place<Item> {
  readonly id: string;
  /** Undefined while the service has it. */
  item: Item | undefined;
}

interface Lane<Item> {
  readonly places: Denque<Place<Item>>;
  state: 'waiting' | 'running' | 'held';
  patience: Timer | undefined;
}

/**
 * Runs the messages of each ordering key one at a time, across all the routes of a subscription. When the first goes
 * back to the service, the rest go with it, and each keeps its place, since they may return in any order.
 */
export class KeyLanes<Item extends Keyed> {
  private readonly lanes = new Map<string | undefined, Lane<Item>>();
  private readonly away = new Map<string, Place<Item>>();

  constructor(
    private readonly clock: Clock,
    private readonly actions: LaneActions<Item>,
  ) {}

  admit(item: Item): void {
    let lane = this.lanes.get(item.key);
    if (!lane) this.lanes.set(item.key, (lane = { places: new Denque(), state: 'waiting', patience: undefined }));
    const place = this.away.get(item.id);
    if (place) {
      this.away.delete(item.id);
      place.item = item;
    } else lane.places.push({ id: item.id, item });
    if (lane.state === 'held') this.actions.hold(item);
    else if (lane.state === 'waiting') this.advance(item.key, lane);
  }

  /** The first of its key has been acknowledged. */
  finished({ key }: Item): void {
    const lane = this.lanes.get(key) as Lane<Item>;
    lane.places.shift();
    this.advance(key, lane);
  }

  /** The first of its key has become a hold. */
  held(first: Item): void {
    const lane = this.lanes.get(first.key) as Lane<Item>;
    lane.state = 'held';
    for (const { item } of lane.places.toArray()) if (item && item !== first) this.actions.hold(item);
  }

  /** Hands back the first of a key, and those behind it. */
  handBack({ key }: Item, seconds: number): void {
    const lane = this.lanes.get(key) as Lane<Item>;
    for (const place of lane.places.toArray()) {
      if (place.item) this.actions.handBack(place.item, seconds);
      place.item = undefined;
      this.away.set(place.id, place);
    }
    this.advance(key, lane);
  }

  private advance(key: string | undefined, lane: Lane<Item>): void {
    const first = lane.places.peekFront();
    lane.state = first?.item ? 'running' : 'waiting';
    if (first && !first.item) {
      lane.patience ??= this.clock.after(RETURN_PATIENCE, () => this.giveUp(key, lane));
      return;
    }
    lane.patience?.cancel();
    lane.patience = undefined;
    if (first) this.actions.run(first.item as Item);
    else this.lanes.delete(key);
  }

  private giveUp(key: string | undefined, lane: Lane<Item>): void {
    const places = lane.places.toArray();
    lane.places.clear();
    for (const place of places) {
      if (place.item) lane.places.push(place);
      else this.away.delete(place.id);
    }
    const waiting = lane.places.peekFront()?.item;
    if (waiting) this.actions.gaveUp(waiting);
    this.advance(key, lane);
  }
}
