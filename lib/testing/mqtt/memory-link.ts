import Denque from 'denque';
import type { Clock } from '../../core/clock.js';
import { disconnection, Reason, refusal } from '../../mqtt/connection/link-errors.js';
import { publishRefusal, publishSize, sendableProperties, sizeRefusal } from '../../mqtt/connection/publish-rules.js';
import type {
  BrokerFeatures,
  ConnectRequest,
  InboundPacket,
  LinkError,
  LinkListener,
  MqttLink,
  OutboundPacket,
  PublishCallback,
  SubscribeRequest,
} from '../../mqtt/link.js';
import { type Broker, WINDOW_ON_3_1_1 } from './broker.js';
import type { Peer, Session } from './session.js';

/** Something on its way to the client. It gets an error instead if the link ends first. */
type Arrival = (error?: LinkError) => void;

/** A connection to the in-memory broker. What the client sends takes effect at once; answers come in a later turn. */
export class MemoryLink implements MqttLink, Peer {
  features!: BrokerFeatures;
  readonly protocolVersion: 4 | 5;
  readonly receiveMaximum: number;
  readonly will: OutboundPacket | undefined;
  private session!: Session;
  private readonly arrivals = new Denque<Arrival>();
  private isPaused = false;
  private isScheduled = false;
  private endedBy: LinkError | undefined;

  constructor(
    private readonly broker: Broker,
    private readonly clock: Clock,
    { options }: ConnectRequest,
    maximumPacketSize: number,
    private readonly listener: LinkListener,
  ) {
    const { protocolVersion = 5, clientId = '', clean = true, properties, will } = options;
    this.protocolVersion = protocolVersion === 5 ? 5 : 4;
    this.receiveMaximum = protocolVersion === 5 ? (properties?.receiveMaximum ?? 0xffff) : WINDOW_ON_3_1_1;
    this.will = will && { qos: 0, retain: false, ...will, payload: Buffer.from(will.payload) };
    const login = { clientId, clean, sessionExpiryInterval: properties?.sessionExpiryInterval };
    broker.connect(login, this, (session, sessionPresent) => {
      this.session = session;
      this.features = {
        protocolVersion: this.protocolVersion,
        sessionPresent,
        maximumPacketSize,
        maximumQoS: 2,
        retainAvailable: true,
        subscriptionIdentifiersAvailable: protocolVersion === 5,
      };
    });
    listener.connected(this);
  }

  subscribe(requests: readonly SubscribeRequest[]): Promise<number[]> {
    return new Promise((resolve, reject) => {
      if (this.endedBy) throw this.endedBy;
      const sendable = this.protocolVersion === 5 ? requests : requests.map(({ filter, qos }) => ({ filter, qos }));
      this.broker.subscribe(this.session, sendable, (codes) =>
        this.arrive((error) => (error ? reject(error) : resolve(codes))),
      );
    });
  }

  unsubscribe(filters: readonly string[]): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.endedBy) throw this.endedBy;
      this.broker.unsubscribe(this.session, filters);
      this.arrive((error) => (error ? reject(error) : resolve()));
    });
  }

  publish(packet: OutboundPacket, done: PublishCallback): void {
    const { features, protocolVersion } = this;
    const invalid = this.endedBy ?? publishRefusal(packet, features);
    if (invalid) return done(invalid, 0);
    const sent = { ...packet, properties: sendableProperties(packet.properties, features) };
    const tooLarge = sizeRefusal(publishSize(sent, protocolVersion), features);
    if (tooLarge) return done(tooLarge, 0);
    const reasonCode = this.broker.receive(sent);
    if (packet.qos === 0) return void this.clock.linger(0, () => done(undefined, Reason.success));
    const told = protocolVersion === 5 ? reasonCode : Reason.success;
    const refused = told >= Reason.unspecified ? refusal('the broker refused it: Not authorized', told) : undefined;
    this.arrive((error) => done(error ?? refused, told));
  }

  acknowledge(packetIds: readonly number[]): void {
    if (!this.endedBy) for (const packetId of packetIds) this.session.acknowledge(packetId);
  }

  pause(): void {
    this.isPaused = true;
  }

  resume(): void {
    this.isPaused = false;
    this.schedule();
  }

  end({ endSession = false } = {}): Promise<void> {
    this.broker.disconnect(this.session, this, endSession ? { sessionExpiryInterval: 0 } : {});
    this.finish(disconnection('the connection has ended'), false);
    return Promise.resolve();
  }

  /** There is no mqtt.js client behind it. */
  unwrap(): undefined {
    return undefined;
  }

  /** Cuts the connection from the client's side, with no DISCONNECT. */
  sever(): void {
    this.broker.disconnect(this.session, this);
    this.evict();
  }

  send(packet: InboundPacket): void {
    this.arrive((error) => error ?? this.listener.message(packet));
  }

  evict(reasonCode?: number): void {
    const text = reasonCode ? 'the broker disconnected: Session taken over' : 'the broker closed the connection';
    this.finish(disconnection(text, reasonCode), true);
  }

  private finish(cause: LinkError, isUnexpected: boolean): void {
    if (this.endedBy) return;
    this.endedBy = cause;
    if (isUnexpected) this.listener.closed(cause);
    while (!this.arrivals.isEmpty()) this.arrivals.shift()?.(cause);
  }

  private arrive(arrival: Arrival): void {
    this.arrivals.push(arrival);
    this.schedule();
  }

  private schedule(): void {
    if (this.isScheduled || this.arrivals.isEmpty()) return;
    this.isScheduled = true;
    this.clock.linger(0, () => {
      this.isScheduled = false;
      for (let left = this.arrivals.length; left > 0 && !this.isPaused; left--) this.arrivals.shift()?.();
    });
  }
}
