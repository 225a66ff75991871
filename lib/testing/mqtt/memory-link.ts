import Denque from 'denque';
import type { ClientOptions } from '../../mqtt/connection/connection-options.js';
import { disconnection, Reason, refusal } from '../../mqtt/connection/link-errors.js';
import { publishRefusal, publishSize, sendableProperties, sizeRefusal } from '../../mqtt/connection/publish-rules.js';
import type {
  BrokerFeatures,
  InboundPacket,
  LinkError,
  LinkListener,
  MqttLink,
  OutboundPacket,
  PublishCallback,
} from '../../mqtt/link.js';
import type { Broker } from './broker.js';
import type { Receiver, Session } from './session.js';
import type { SubscriptionOptions } from './subscriptions.js';

/** For a client that names no Receive Maximum, as on MQTT 3.1.1. */
const MOSQUITTO_WINDOW = 20;

/** Something on its way to the client. It is called with the error if the link ends first. */
type Arrival = (lost: LinkError | undefined) => void;

/** One client's connection. The broker acts at once on what the client does; the client hears of it a turn later. */
export class MemoryLink implements MqttLink, Receiver {
  readonly features: BrokerFeatures;
  readonly protocolVersion: 4 | 5;
  readonly window: number;

  private readonly session: Session;
  private readonly arrivals = new Denque<Arrival>();
  private isScheduled = false;
  private isPaused = false;
  private ended: LinkError | undefined;

  constructor(
    private readonly broker: Broker,
    readonly clientId: string,
    private readonly options: ClientOptions,
    private readonly listener: LinkListener,
    private readonly onEnd: () => void,
  ) {
    this.protocolVersion = options.protocolVersion ?? 5;
    const asked = this.protocolVersion === 5 ? options.properties?.receiveMaximum : undefined;
    this.window = asked ?? MOSQUITTO_WINDOW;
    const { session, sessionPresent } = broker.openSession(clientId, options.clean ?? true);
    this.features = broker.featuresFor(this.protocolVersion, sessionPresent);
    this.session = session;
    session.attach(this);
  }

  subscribe(requests: readonly SubscriptionOptions[]): Promise<number[]> {
    if (this.ended) return Promise.reject(this.ended);
    const { subscriptionIdentifiersAvailable } = this.features;
    const isModern = this.protocolVersion === 5;
    const results = requests.map((request) =>
      this.broker.subscribe(this.session, {
        ...request,
        id: subscriptionIdentifiersAvailable ? request.id : undefined,
        retainHandling: isModern ? request.retainHandling : 0,
      }),
    );
    const suback = this.reply(results.map(({ code }) => (isModern ? code : Math.min(code, Reason.unspecified))));
    for (const { replay } of results) replay?.();
    return suback;
  }

  unsubscribe(filters: readonly string[]): Promise<void> {
    if (this.ended) return Promise.reject(this.ended);
    for (const filter of filters) this.broker.subscriptions.remove(this.session, filter);
    return this.reply(undefined);
  }

  publish(given: OutboundPacket, done: PublishCallback): void {
    const { features, protocolVersion, broker } = this;
    const packet = { ...given, properties: sendableProperties(given.properties, features) };
    const failure = this.ended ?? publishRefusal(packet, features);
    if (failure) return done(failure, 0);
    const size = publishSize(packet, protocolVersion);
    const tooLarge = sizeRefusal(size, features);
    if (tooLarge) return done(tooLarge, 0);

    // A client on MQTT 3.1.1 learns of the broker's limits by being disconnected.
    const limits = broker.featuresFor(5, false);
    if (publishRefusal(packet, limits) ?? sizeRefusal(size, limits)) {
      this.arrive((lost) => done(lost, 0));
      return this.drop(disconnection('the broker closed the connection'));
    }
    const code = broker.refusals.strike(packet.topic) ?? broker.publish(packet, this.clientId);
    if (packet.qos === 0) return void broker.clock.linger(0, () => done(undefined, Reason.success));
    const heard = protocolVersion === 5 ? code : Reason.success;
    const error =
      heard >= Reason.unspecified ? refusal(`the broker refused it: reason code ${heard}`, heard) : undefined;
    this.arrive((lost) => done(lost ?? error, lost ? 0 : heard));
  }

  acknowledge(packetIds: readonly number[]): void {
    if (!this.ended) this.session.acknowledge(packetIds);
  }

  pause(): void {
    this.isPaused = true;
  }

  resume(): void {
    this.isPaused = false;
    this.schedule();
  }

  end({ endSession = false } = {}): Promise<void> {
    if (this.ended) return Promise.resolve();
    this.leave(disconnection('the connection has ended'), endSession ? 0 : this.sessionLife());
    return new Promise((resolve) =>
      this.broker.clock.linger(0, () => {
        // The broker's last confirmations still come while the socket closes.
        while (!this.arrivals.isEmpty()) this.arrivals.shift()?.(undefined);
        resolve();
      }),
    );
  }

  unwrap(): unknown {
    return this;
  }

  receive(packet: InboundPacket): boolean {
    const { maximumPacketSize } = (this.options.properties ?? {}) as { maximumPacketSize?: number };
    if (maximumPacketSize && publishSize(packet, this.protocolVersion) > maximumPacketSize) return false;
    this.arrive(() => this.ended ?? this.listener.message(packet));
    return true;
  }

  /** Ends it from the broker's or the network's side: what was on its way is lost, and the will is published. */
  drop(cause: LinkError): void {
    if (this.ended) return;
    this.leave(cause, this.sessionLife());
    this.publishWill();
    this.broker.clock.linger(0, () => {
      this.listener.closed(cause);
      while (!this.arrivals.isEmpty()) this.arrivals.shift()?.(cause);
    });
  }

  private sessionLife(): number {
    const { clean = true, properties } = this.options;
    if (this.protocolVersion === 4) return clean ? 0 : Infinity;
    const seconds = properties?.sessionExpiryInterval ?? 0;
    return seconds === 0xffff_ffff ? Infinity : seconds * 1000;
  }

  private leave(cause: LinkError, sessionLife: number): void {
    this.ended = cause;
    this.session.detach(sessionLife);
    if (sessionLife === 0) this.broker.endSession(this.session);
    this.onEnd();
  }

  private publishWill(): void {
    if (!this.options.will) return;
    const { topic, payload, qos = 0, retain = false, properties: all } = this.options.will;
    const { willDelayInterval = 0, ...properties } = (this.protocolVersion === 5 && all) || {};
    const publish = (): void =>
      void this.broker.publish({ topic, payload: Buffer.from(payload), qos, retain, properties }, this.clientId);
    const delay = Math.min(willDelayInterval * 1000, this.sessionLife());
    if (delay === 0) publish();
    else this.session.delayedWill = this.broker.wills.after(delay, publish);
  }

  private reply<T>(value: T): Promise<T> {
    return new Promise((resolve, reject) => this.arrive((lost) => (lost ? reject(lost) : resolve(value))));
  }

  private arrive(arrival: Arrival): void {
    this.arrivals.push(arrival);
    this.schedule();
  }

  private schedule(): void {
    if (this.isScheduled || this.isPaused || this.ended || this.arrivals.isEmpty()) return;
    this.isScheduled = true;
    this.broker.clock.linger(0, () => {
      this.isScheduled = false;
      // What these cause waits for a later turn, so that an endless exchange cannot hold the event loop.
      for (let left = this.arrivals.length; left > 0 && !this.isPaused && !this.ended; left--) {
        this.arrivals.shift()?.(undefined);
      }
    });
  }
}
