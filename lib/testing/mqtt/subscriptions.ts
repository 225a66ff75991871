import { FilterIndex, splitShare } from '../../mqtt/connection/topics.js';
import type { SubscribeRequest } from '../../mqtt/link.js';
import type { Session } from './session.js';

/** With the options that only other clients ask for. */
export interface SubscriptionOptions extends SubscribeRequest {
  readonly noLocal?: boolean;
  readonly retainAsPublished?: boolean;
}

export interface Subscription extends SubscriptionOptions {
  readonly session: Session;
}

/** All who subscribed with one text. Where it is shared they take turns. */
interface Audience {
  readonly isShared: boolean;
  readonly members: Map<Session, Subscription>;
}

export class Subscriptions {
  private readonly audiences = new Map<string, Audience>();
  private readonly index = new FilterIndex<Audience>();

  /** Replaces the session's subscription to the same filter. True if there was none. */
  add(subscription: Subscription): boolean {
    let audience = this.audiences.get(subscription.filter);
    if (!audience) {
      const { group, filter } = splitShare(subscription.filter);
      audience = { isShared: group !== undefined, members: new Map() };
      this.audiences.set(subscription.filter, audience);
      this.index.add(filter, audience);
    }
    const isNew = !audience.members.has(subscription.session);
    audience.members.set(subscription.session, subscription);
    return isNew;
  }

  remove(session: Session, filter: string): void {
    const audience = this.audiences.get(filter);
    if (!audience?.members.delete(session) || audience.members.size > 0) return;
    this.audiences.delete(filter);
    this.index.remove(splitShare(filter).filter, audience);
  }

  removeAll(session: Session): void {
    for (const filter of this.audiences.keys()) this.remove(session, filter);
  }

  /** As on Mosquitto, a member of a group keeps its turn while it is away. */
  recipients(topic: string): Subscription[] {
    const recipients: Subscription[] = [];
    for (const { isShared, members } of this.index.match(topic)) {
      for (const [session, subscription] of members) {
        if (session.isExpired) continue;
        recipients.push(subscription);
        if (!isShared) continue;
        members.delete(session);
        members.set(session, subscription);
        break;
      }
    }
    return recipients;
  }
}
