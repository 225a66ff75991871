import { LRUCache } from 'lru-cache';
import { digest } from '../../core/digest.js';
import type { StoredMessage } from '../../store/record.js';
import { FilterIndex } from '../connection/topics.js';
import type { InboundPacket } from '../link.js';
import type { MqttRoute } from '../message.js';
import { sharedFilter, subscriptionId } from './subscription-id.js';

const REMEMBERED_REPLAYS = 10_000;

/** One filter at the broker, and the handlers that share it. */
export interface Subscription {
  /** With its `$share` prefix. */
  readonly filter: string;
  readonly id: number;
  routes: readonly MqttRoute[];
}

/** Finds a packet's handlers: by subscription id, or else by topic. */
export class Router {
  private readonly byName = new Map<string, MqttRoute>();
  private readonly byFilter = new Map<string, Subscription>();
  private readonly byId = new Map<number, Subscription>();
  private readonly byTopic = new FilterIndex<MqttRoute>();
  private replays: LRUCache<string, string> | undefined;

  /** `onUnknownId` hears of subscriptions that the session has and no handler has. */
  constructor(
    private readonly hasHeaders: boolean,
    private readonly onUnknownId: (id: number, topic: string) => void,
  ) {}

  get subscriptions(): Subscription[] {
    return [...this.byFilter.values()];
  }

  get groups(): Set<string | undefined> {
    return new Set([undefined, ...[...this.byName.values()].map(({ settings }) => settings.group)]);
  }

  named(handler: string): MqttRoute | undefined {
    return this.byName.get(handler);
  }

  hasId(id: number): boolean {
    return this.byId.has(id);
  }

  /** Returns the route's subscriptions. */
  add(route: MqttRoute): Subscription[] {
    const { topic, group, retryTopic } = route.settings;
    this.byName.set(route.name, route);
    const own = this.join(route, topic, group);
    if (typeof retryTopic !== 'string' || !this.hasHeaders) return [own];
    if (group === undefined && this.match(retryTopic).includes(route)) return [own];
    // Never shared: the copy must reach the replica that holds the record.
    return [own, this.join(route, retryTopic, undefined)];
  }

  remove(route: MqttRoute): void {
    const { topic, retryTopic } = route.settings;
    this.byName.delete(route.name);
    this.byTopic.remove(topic, route);
    if (typeof retryTopic === 'string') this.byTopic.remove(retryTopic, route);
    for (const subscription of this.subscriptions) {
      subscription.routes = subscription.routes.filter((other) => other !== route);
      if (subscription.routes.length > 0) continue;
      this.byFilter.delete(subscription.filter);
      this.byId.delete(subscription.id);
    }
  }

  /** With overlapping filters, a broker sends one packet for each id, or one packet with them all. */
  routesOf({ topic, properties }: InboundPacket): readonly MqttRoute[] {
    const ids = properties?.subscriptionIdentifier;
    if (ids === undefined) return this.match(topic);
    if (typeof ids === 'number') return this.withId(ids, topic) ?? this.match(topic);
    const routes = ids.flatMap((id) => this.withId(id, topic) ?? []);
    return routes.length > 0 ? distinct(routes) : this.match(topic);
  }

  match(topic: string): readonly MqttRoute[] {
    return distinct(this.byTopic.match(topic));
  }

  /** The handlers for a stored message: its own if that is here, and otherwise those that match its topic. */
  handlersFor({ handler, topic, retained }: StoredMessage): string[] {
    if (this.byName.has(handler)) return [handler];
    const routes = this.match(topic).filter(({ settings }) => !retained || settings.retained !== 'skip');
    return routes.map(({ name }) => name);
  }

  /** Every SUBSCRIBE brings its own replay, so a handler that shares the topic with another could get it twice. */
  wantsReplay(route: MqttRoute, { topic, payload }: InboundPacket): boolean {
    if (route.settings.retained === 'skip') return false;
    if (this.match(topic).length < 2) return true;
    const replays = (this.replays ??= new LRUCache<string, string>({ max: REMEMBERED_REPLAYS }));
    const key = digest(route.name, topic);
    const content = digest(payload);
    if (replays.get(key) === content) return false;
    replays.set(key, content);
    return true;
  }

  private withId(id: number, topic: string): readonly MqttRoute[] | undefined {
    const subscription = this.byId.get(id);
    if (!subscription) this.onUnknownId(id, topic);
    return subscription?.routes;
  }

  private join(route: MqttRoute, topic: string, group: string | undefined): Subscription {
    const filter = sharedFilter(topic, group);
    const subscription = this.byFilter.get(filter) ?? { filter, id: this.freeId(filter), routes: [] };
    subscription.routes = [...subscription.routes, route];
    this.byFilter.set(filter, subscription);
    this.byId.set(subscription.id, subscription);
    this.byTopic.add(topic, route);
    return subscription;
  }

  private freeId(filter: string): number {
    const id = subscriptionId(filter);
    return this.byId.has(id) ? this.freeId(`${filter}\0`) : id;
  }
}

function distinct<T>(items: T[]): T[] {
  return items.length > 1 ? [...new Set(items)] : items;
}
