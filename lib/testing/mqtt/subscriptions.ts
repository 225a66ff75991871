import { FilterIndex } from '../../mqtt/connection/topics.js';
import type { Subscription } from './session.js';

/** Every session's subscriptions, by the topics that they match. */
export class Subscriptions {
  private readonly index = new FilterIndex<Subscription>();
  private readonly turns = new Map<string, number>();

  /** `name` is the filter as the client gave it. Returns whether it is new to its session. */
  add(name: string, subscription: Subscription): boolean {
    const isNew = !this.remove(subscription.session, name);
    subscription.session.subscriptions.set(name, subscription);
    this.index.add(subscription.filter, subscription);
    return isNew;
  }

  remove(session: Subscription['session'], name: string): boolean {
    const subscription = session.subscriptions.get(name);
    if (subscription) this.index.remove(subscription.filter, subscription);
    return session.subscriptions.delete(name);
  }

  /** As on Mosquitto: a group's members take turns even while away, and MQTT 3.1.1 gets one copy for overlaps. */
  receiversOf(topic: string): Subscription[] {
    const receivers: Subscription[] = [];
    const groups = new Map<string, Subscription[]>();
    for (const subscription of this.index.match(topic).toSorted((a, b) => b.qos - a.qos)) {
      const { group, filter, session } = subscription;
      if (group !== undefined) {
        groups.set(`${group}/${filter}`, [...(groups.get(`${group}/${filter}`) ?? []), subscription]);
      } else if (session.protocolVersion === 5 || !receivers.some((other) => other.session === session)) {
        receivers.push(subscription);
      }
    }
    for (const [name, members] of groups) {
      const turn = this.turns.get(name) ?? 0;
      this.turns.set(name, turn + 1);
      receivers.push(members[turn % members.length]);
    }
    return receivers;
  }
}
