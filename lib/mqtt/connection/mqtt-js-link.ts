import type { IClientOptions, IConnackPacket, MqttClient, Packet } from 'mqtt';
import type { Duplex } from 'node:stream';
import { describeError } from '../../core/errors.js';
import type {
  BrokerFeatures,
  ConnectRequest,
  InboundPacket,
  LinkError,
  LinkListener,
  MqttConnector,
  MqttLink,
  OutboundPacket,
  PublishCallback,
  SubscribeRequest,
} from '../link.js';
import { disconnection, Reason, refusal } from './link-errors.js';
import { connectFailure, featuresOf, reasonText } from './mqtt-js/broker-replies.js';
import { socketOf } from './mqtt-js/internals.js';
import { loadMqttLibraries, type MqttLibraries } from './mqtt-js/libraries.js';
import { ClientPacketIds, Outbox } from './mqtt-js/outbox.js';
import { Wire } from './mqtt-js/wire.js';
import { filterFault } from './topics.js';

const END_TIMEOUT = 2000;

export const connectWithMqttJs: MqttConnector = async (request, listener) => {
  const libraries = await loadMqttLibraries();
  request.signal?.throwIfAborted();
  return new Promise((resolve, reject) => new MqttJsLink(libraries, request, listener, { resolve, reject }));
};

/**
 * One mqtt.js client, used for one connection. The client opens the socket, logs in, subscribes and pings. Messages go
 * around it in both directions, because it can neither defer a PUBACK nor keep to the broker's Receive Maximum.
 */
class MqttJsLink implements MqttLink {
  features!: BrokerFeatures;

  private readonly client: MqttClient;
  private readonly socket: Duplex;
  private readonly wire: Wire;
  private outbox!: Outbox;
  private state: 'connecting' | 'open' | 'ending' | 'closed' = 'connecting';
  private cause: LinkError | undefined;
  private readonly closed: Promise<void>;

  constructor(
    private readonly libraries: MqttLibraries,
    private readonly request: ConnectRequest,
    private readonly listener: LinkListener,
    private readonly opening: { resolve(link: MqttLink): void; reject(error: LinkError): void },
  ) {
    const { url, options, signal } = request;
    const client = (this.client = libraries.mqtt.connect(url, {
      protocolVersion: 5,
      ...(options as IClientOptions),
      // mqtt.js writes to these objects.
      wsOptions: { ...options.wsOptions },
      reconnectPeriod: 0,
      resubscribe: false,
      messageIdProvider: new ClientPacketIds(),
    }));
    try {
      this.socket = socketOf(client);
      this.wire = new Wire(client, this.socket, libraries.packets, (packet) => this.receive(packet));
    } catch (error) {
      client.on('error', () => undefined).end(true);
      throw refusal(describeError(error));
    }

    const giveUp = (): void => {
      if (this.state === 'connecting') this.fail(disconnection('the attempt was given up'));
    };
    const failed = (error: Error): void =>
      this.fail(
        this.state === 'connecting' ? connectFailure(error, client.options) : disconnection(describeError(error)),
      );
    signal?.addEventListener('abort', giveUp);
    client.on('error', failed);
    // mqtt.js keeps to itself the errors that have no code, such as a WebSocket's.
    this.socket.on('error', failed);
    this.closed = new Promise((resolve) =>
      client.once('close', () => {
        signal?.removeEventListener('abort', giveUp);
        this.onClose();
        resolve();
      }),
    );
  }

  /** One SUBSCRIBE each, since a packet has room for one subscription identifier. */
  subscribe(requests: readonly SubscribeRequest[]): Promise<number[]> {
    return Promise.all(requests.map((request) => this.subscribeTo(request)));
  }

  async unsubscribe(filters: readonly string[]): Promise<void> {
    if (this.state !== 'open') throw this.endedError();
    if (filters.length === 0) return;
    try {
      await this.client.unsubscribeAsync([...filters]);
    } catch (error) {
      const { code, message } = error as Error & { code?: number };
      throw this.wire.isOpen ? refusal(message, code) : this.endedError();
    }
  }

  publish(packet: OutboundPacket, done: PublishCallback): void {
    if (this.state === 'open') this.outbox.publish(packet, done);
    else done(this.endedError(), 0);
  }

  acknowledge(packetIds: readonly number[]): void {
    if (this.state === 'open') this.wire.acknowledge(packetIds);
  }

  pause(): void {
    if (this.state === 'open') this.wire.pause();
  }

  resume(): void {
    this.wire.resume();
  }

  async end({ endSession = false } = {}): Promise<void> {
    if (this.state !== 'open') return this.closed;
    this.state = 'ending';
    this.wire.end({
      cmd: 'disconnect',
      reasonCode: 0,
      properties: endSession ? { sessionExpiryInterval: 0 } : undefined,
    });
    const timeout = setTimeout(() => this.socket.destroy(), END_TIMEOUT);
    await this.closed;
    clearTimeout(timeout);
    if (endSession && this.features.protocolVersion === 4 && !this.client.options.clean) await this.cleanSession();
  }

  unwrap(): MqttClient {
    return this.client;
  }

  /** MQTT 3.1.1 ends a session only by a clean connect under its id. */
  private async cleanSession(): Promise<void> {
    const { url, options } = this.request;
    const ignore = (): void => undefined;
    const link = await connectWithMqttJs(
      { url, options: { ...options, clean: true, will: undefined, connectTimeout: END_TIMEOUT } },
      { connected: ignore, message: ignore, closed: ignore },
    ).catch(ignore);
    await link?.end();
  }

  private subscribeTo({ filter, qos, id, retainHandling = 0 }: SubscribeRequest): Promise<number> {
    if (this.state !== 'open') return Promise.reject(this.endedError());
    if (filterFault(filter)) return Promise.resolve(Reason.filterInvalid);
    const hasId = id !== undefined && this.features.subscriptionIdentifiersAvailable;
    const options = { qos, rh: retainHandling, properties: hasId ? { subscriptionIdentifier: id } : undefined };
    return new Promise((resolve, reject) =>
      this.client.subscribe(filter, options, (error, _granted, suback) => {
        if (suback) resolve(suback.granted[0] as number);
        else reject(this.wire.isOpen ? refusal(describeError(error)) : this.endedError());
      }),
    );
  }

  private receive(packet: Packet): void {
    switch (packet.cmd) {
      case 'publish':
        if (this.state === 'open') this.deliver(packet as InboundPacket);
        return;
      case 'puback':
      case 'pubrec':
      case 'pubcomp':
        if (this.state === 'connecting' || !this.outbox.confirm(packet)) this.wire.passToClient(packet);
        return;
      case 'connack':
        return this.onConnack(packet);
      case 'disconnect': {
        const text = `the broker disconnected: ${reasonText(this.libraries, packet)}`;
        return this.fail(disconnection(text, packet.reasonCode));
      }
      default:
        this.wire.passToClient(packet);
    }
  }

  private deliver(packet: InboundPacket): void {
    // A session that another client left can have a QoS 2 subscription.
    if (packet.qos === 2) this.wire.treatAsQos1(packet);
    this.listener.message(packet);
    if (this.client.listenerCount('message') > 0) this.client.emit('message', packet.topic, packet.payload, packet);
  }

  /** A resumed session's messages follow at once, before mqtt.js emits `connect`. */
  private onConnack(connack: IConnackPacket): void {
    this.wire.passToClient(connack);
    if (this.state !== 'connecting' || this.cause) return;
    this.features = featuresOf(connack, this.client.options);
    this.outbox = new Outbox(this.wire, this.features, connack.properties?.receiveMaximum, (ack) =>
      reasonText(this.libraries, ack),
    );
    this.state = 'open';
    this.listener.connected(this);
    this.opening.resolve(this);
  }

  private fail(cause: LinkError): void {
    this.cause ??= cause;
    this.socket.destroy();
  }

  private onClose(): void {
    const { state } = this;
    this.state = 'closed';
    if (state === 'connecting')
      return this.opening.reject(this.cause ?? connectFailure(undefined, this.client.options));
    if (state === 'open') this.listener.closed((this.cause ??= disconnection('the broker closed the connection')));
    this.outbox.failAll(this.endedError());
  }

  private endedError(): LinkError {
    return this.cause ?? disconnection('the connection has ended');
  }
}
