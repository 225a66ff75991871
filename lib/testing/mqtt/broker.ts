import { type Clock, ClockScope } from '../../core/clock.js';
import { Reason } from '../../mqtt/connection/link-errors.js';
import { PROTOCOL_MAX_PACKET_SIZE } from '../../mqtt/connection/publish-rules.js';
import { filterFault, isWildcard, splitShare } from '../../mqtt/connection/topics.js';
import type { BrokerFeatures, OutboundPacket } from '../../mqtt/link.js';
import { CountedFaults } from './faults.js';
import { accept, type BrokerMessage, type Outgoing } from './message.js';
import { RetainedMessages } from './retained.js';
import { Session } from './session.js';
import { type Subscription, type SubscriptionOptions, Subscriptions } from './subscriptions.js';

export interface MemoryMqttOptions {
  /** True counts `onPublish` as a subscriber to every topic. */
  isWatched?: boolean;
  /** Messages that wait for one session, beyond its unacknowledged ones. More are lost, silently. Default: no limit. */
  maxQueued?: number;
  maximumPacketSize?: number;
  maximumQoS?: 0 | 1 | 2;
  retainAvailable?: boolean;
  subscriptionIdentifiersAvailable?: boolean;
  /** False gives a filter with a wildcard no retained messages, as AWS IoT does. */
  wildcardRetained?: boolean;
  /** True sends one PUBLISH for all of a session's matching subscriptions, which MQTT 5 allows too. */
  mergeOverlapping?: boolean;
  /** False closes the connection that is taken over without saying why. Default true. */
  announceTakeover?: boolean;
}

/** A broker's state and rules, apart from its connections. */
export class Broker {
  readonly retained = new RetainedMessages();
  readonly subscriptions = new Subscriptions();
  readonly refusals = new CountedFaults<number>();
  readonly duplicates = new CountedFaults<true>();
  readonly refusedFilters = new Set<string>();
  readonly watchers = new Set<(message: BrokerMessage) => void>();
  /** The timers of delayed wills. Everything else expires when it is next looked at. */
  readonly wills: ClockScope;
  overflowed = 0;

  private readonly sessions = new Map<string, Session>();

  constructor(
    readonly clock: Clock,
    readonly options: MemoryMqttOptions,
  ) {
    this.wills = new ClockScope(clock);
  }

  featuresFor(protocolVersion: 4 | 5, sessionPresent: boolean): BrokerFeatures {
    // MQTT 3.1.1 has no way to announce a limit.
    const limits: MemoryMqttOptions =
      protocolVersion === 5 ? this.options : { subscriptionIdentifiersAvailable: false };
    return {
      protocolVersion,
      sessionPresent,
      maximumPacketSize: limits.maximumPacketSize ?? PROTOCOL_MAX_PACKET_SIZE,
      maximumQoS: limits.maximumQoS ?? 2,
      retainAvailable: limits.retainAvailable ?? true,
      subscriptionIdentifiersAvailable: limits.subscriptionIdentifiersAvailable ?? true,
    };
  }

  openSession(clientId: string, clean: boolean): { session: Session; sessionPresent: boolean } {
    const earlier = this.sessions.get(clientId);
    if (earlier && !clean && !earlier.isExpired) return { session: earlier, sessionPresent: true };
    if (earlier) this.endSession(earlier);
    const session = new Session(clientId, this.clock, this.options.maxQueued ?? Infinity);
    this.sessions.set(clientId, session);
    return { session, sessionPresent: false };
  }

  endSession(session: Session): void {
    this.sessions.delete(session.clientId);
    this.subscriptions.removeAll(session);
  }

  forgetEverything(): void {
    for (const session of this.sessions.values()) this.endSession(session);
    this.retained.clear();
  }

  /** Returns the SUBACK code. `replay` sends the retained messages, which follow the SUBACK. */
  subscribe(session: Session, options: SubscriptionOptions): { code: number; replay?: () => void } {
    if (filterFault(options.filter)) return { code: Reason.filterInvalid };
    const { group, filter } = splitShare(options.filter);
    if (this.refusedFilters.has(filter)) return { code: Reason.notAuthorized };
    const qos = Math.min(options.qos, this.options.maximumQoS ?? 1, 1) as 0 | 1;
    const subscription = { ...options, qos, session };
    const isNew = this.subscriptions.add(subscription);
    const { retainHandling = 0 } = options;
    const isWanted = group === undefined && (retainHandling === 0 || (retainHandling === 1 && isNew));
    if (!isWanted || (this.options.wildcardRetained === false && isWildcard(filter))) return { code: qos };
    const replay = (): void => {
      for (const message of this.retained.match(filter, this.clock.now())) {
        this.offer(session, { ...outgoing(message, [subscription]), retain: true });
      }
    };
    return { code: qos, replay };
  }

  /** Returns the PUBACK code. */
  publish(packet: OutboundPacket, clientId?: string): number {
    const message = accept(packet, clientId, this.clock.now());
    if (message.retain) this.retained.put(message);
    for (const watcher of this.watchers) watcher(message);
    const bySession = new Map<Session, Subscription[]>();
    for (const subscription of this.subscriptions.recipients(message.topic)) {
      const { session, noLocal } = subscription;
      if (noLocal && session.clientId === clientId) continue;
      bySession.set(session, [...(bySession.get(session) ?? []), subscription]);
    }
    if (bySession.size === 0) return this.options.isWatched ? Reason.success : Reason.noSubscriber;
    this.route(message, bySession);
    if (this.duplicates.strike(message.topic)) this.route(message, bySession);
    return Reason.success;
  }

  private route(message: BrokerMessage, bySession: Map<Session, Subscription[]>): void {
    for (const [session, matching] of bySession) {
      const isMerged = this.options.mergeOverlapping || session.protocolVersion === 4;
      // A shared subscription's message is always a PUBLISH of its own.
      const merged = isMerged ? matching.filter(({ filter }) => splitShare(filter).group === undefined) : [];
      if (merged.length > 0) this.offer(session, outgoing(message, merged));
      for (const one of matching) if (!merged.includes(one)) this.offer(session, outgoing(message, [one]));
    }
  }

  private offer(session: Session, message: Outgoing): void {
    if (!session.offer(message)) this.overflowed++;
  }
}

function outgoing(message: BrokerMessage, subscriptions: readonly Subscription[]): Outgoing {
  return {
    message,
    qos: message.qos > 0 && subscriptions.some(({ qos }) => qos > 0) ? 1 : 0,
    retain: message.retain && subscriptions.some(({ retainAsPublished }) => retainAsPublished),
    subscriptionIds: subscriptions.flatMap(({ id }) => id ?? []),
  };
}
