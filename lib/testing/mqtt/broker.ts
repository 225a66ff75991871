import type { Clock } from '../../core/clock.js';
import { Reason } from '../../mqtt/connection/link-errors.js';
import { filterFault, splitShare } from '../../mqtt/connection/topics.js';
import type { OutboundPacket, SubscribeRequest } from '../../mqtt/link.js';
import { RetainedMessages } from './retained-messages.js';
import { type Accepted, type Peer, type QoS, Session } from './session.js';
import { Subscriptions } from './subscriptions.js';

/** MQTT 3.1.1 has no Receive Maximum; this is Mosquitto's window. */
export const WINDOW_ON_3_1_1 = 20;
const NEVER_EXPIRES = 0xffff_ffff;

export interface Login {
  readonly clientId: string;
  readonly clean: boolean;
  readonly sessionExpiryInterval: number | undefined;
}

/** What a test can make go wrong. Each is asked every time. */
export interface Faults {
  refusesPublish(topic: string): boolean;
  refusesFilter(filter: string): boolean;
  duplicates(topic: string): boolean;
}

/** The rules of MQTT, for peers on any kind of connection. */
export class Broker {
  readonly publishListeners = new Set<(packet: OutboundPacket) => void>();
  private readonly sessions = new Map<string, Session>();
  private readonly subscriptions = new Subscriptions();
  private readonly retained = new RetainedMessages<Accepted>();

  constructor(
    private readonly clock: Clock,
    private readonly maxQueued: number,
    private readonly faults: Faults,
  ) {}

  /** `accepted` is the CONNACK, which goes before any message. */
  connect(login: Login, peer: Peer, accepted: (session: Session, isPresent: boolean) => void): void {
    const { clientId, clean, sessionExpiryInterval = 0 } = login;
    const earlier = this.sessions.get(clientId);
    if (earlier?.peer) this.evict(earlier, Reason.takenOver);
    if (earlier && clean) this.forget(earlier);
    const kept = this.sessions.get(clientId);
    const session = kept ?? new Session(clientId, this.clock, this.maxQueued);
    this.sessions.set(clientId, session);
    session.expiry?.cancel();
    session.expirySeconds = peer.protocolVersion === 5 ? sessionExpiryInterval : clean ? 0 : NEVER_EXPIRES;
    accepted(session, kept !== undefined);
    session.attach(peer);
  }

  /** Without a DISCONNECT, which `farewell` stands for, the will is published. */
  disconnect(session: Session, peer: Peer, farewell?: { sessionExpiryInterval?: number }): void {
    if (session.peer !== peer) return;
    session.peer = undefined;
    const seconds = farewell?.sessionExpiryInterval ?? session.expirySeconds;
    if (seconds === 0) this.forget(session);
    else if (seconds !== NEVER_EXPIRES) session.expiry = this.clock.after(seconds * 1000, () => this.forget(session));
    if (!farewell && peer.will) this.publish(peer.will);
  }

  /** Cuts the connections, as a network fault would. */
  dropAll(): void {
    for (const session of this.sessions.values()) this.evict(session);
  }

  /** `granted` is the SUBACK, which goes before the retained messages. */
  subscribe(
    session: Session,
    requests: readonly (Omit<SubscribeRequest, 'qos'> & { qos: QoS })[],
    granted: (codes: number[]) => void,
  ): void {
    const replays: (() => void)[] = [];
    const codes = requests.map(({ filter: name, qos, id, retainHandling = 0 }) => {
      if (filterFault(name)) return Reason.filterInvalid;
      if (this.faults.refusesFilter(name)) return Reason.notAuthorized;
      const subscription = { session, ...splitShare(name), qos, id };
      const isNew = this.subscriptions.add(name, subscription);
      if (subscription.group === undefined && (retainHandling === 0 || (retainHandling === 1 && isNew))) {
        replays.push(() => this.retained.match(name).forEach((message) => session.offer(message, subscription, true)));
      }
      return qos;
    });
    granted(session.protocolVersion === 5 ? codes : codes.map((code) => Math.min(code, Reason.unspecified)));
    for (const replay of replays) replay();
  }

  unsubscribe(session: Session, filters: readonly string[]): void {
    for (const filter of filters) this.subscriptions.remove(session, filter);
  }

  /** A client's publish, which can meet a fault. Returns the PUBACK's reason code. */
  receive(packet: OutboundPacket): number {
    return this.faults.refusesPublish(packet.topic) ? Reason.notAuthorized : this.publish(packet);
  }

  publish({ topic, payload, qos, retain, properties }: OutboundPacket): number {
    const seconds = properties?.messageExpiryInterval;
    const expiresAt = seconds === undefined ? Infinity : this.clock.now() + seconds * 1000;
    const message = { topic, payload: Buffer.from(payload), qos, retain, properties, expiresAt };
    for (const listener of this.publishListeners) listener(message);
    if (retain && payload.length > 0) this.retained.set(topic, message);
    else if (retain) this.retained.delete(topic);
    const receivers = this.subscriptions.receiversOf(topic);
    const twice = receivers.length > 0 && this.faults.duplicates(topic);
    for (const receiver of twice ? [...receivers, ...receivers] : receivers) {
      receiver.session.offer(message, receiver, false);
    }
    return receivers.length > 0 ? Reason.success : Reason.noSubscriber;
  }

  private evict(session: Session, reasonCode?: number): void {
    const { peer } = session;
    if (!peer) return;
    this.disconnect(session, peer);
    peer.evict(peer.protocolVersion === 5 ? reasonCode : undefined);
  }

  private forget(session: Session): void {
    session.expiry?.cancel();
    this.unsubscribe(session, [...session.subscriptions.keys()]);
    this.sessions.delete(session.clientId);
  }
}
