import type { Clock } from '../../core/clock.js';
import { PublishError } from '../../core/errors.js';
import { disconnection, Reason } from '../../mqtt/connection/link-errors.js';
import { publishRefusal, publishSize, sendableProperties, sizeRefusal } from '../../mqtt/connection/publish-rules.js';
import type { ConnectRequest, LinkListener, MqttConnector, OutboundPacket } from '../../mqtt/link.js';
import { Broker, type MemoryMqttOptions } from './broker.js';
import type { TopicSelector } from './faults.js';
import { MemoryLink } from './memory-link.js';
import type { BrokerMessage } from './message.js';

export type { MemoryMqttOptions } from './broker.js';
export type { BrokerMessage } from './message.js';

/** The connections of one process. */
export interface MemoryMqttProcess {
  readonly connector: MqttConnector;
  /** As if the process had died: cuts every link that the connector made, and refuses its later ones. */
  sever(): void;
}

/** An MQTT 5 and 3.1.1 broker in memory. Where the specification leaves a choice, it chooses as Mosquitto does. */
export class MemoryMqtt {
  /** Ignores the URL and the credentials. */
  readonly connector: MqttConnector = (request, listener) => this.connect(request, listener);
  /** While false, attempts to connect fail. */
  isReachable = true;

  readonly broker: Broker;
  private readonly links = new Map<string, MemoryLink>();
  private anonymousClients = 0;

  constructor(
    private readonly clock: Clock,
    readonly options: MemoryMqttOptions = {},
  ) {
    this.broker = new Broker(clock, options);
  }

  /** Messages that were lost to a full queue. */
  get overflowed(): number {
    return this.broker.overflowed;
  }

  get clientIds(): string[] {
    return [...this.links.keys()];
  }

  /** A connector whose links can be severed together. */
  newProcess(): MemoryMqttProcess {
    const owner = { links: new Set<MemoryLink>(), isSevered: false };
    return {
      connector: (request, listener) => this.connect(request, listener, owner),
      sever: () => {
        owner.isSevered = true;
        for (const link of owner.links) link.drop(disconnection('the connection was severed', Reason.unspecified));
      },
    };
  }

  /** Publishes as a device would, at QoS 1 unless told. Returns the PUBACK's code, or throws what a broker refuses. */
  publish(message: Pick<OutboundPacket, 'topic' | 'payload'> & Partial<OutboundPacket>): number {
    const features = this.broker.featuresFor(5, false);
    const { topic, payload, qos = 1, retain = false } = message;
    const packet = { topic, payload, qos, retain, properties: sendableProperties(message.properties, features) };
    const refused = publishRefusal(packet, features) ?? sizeRefusal(publishSize(packet, 5), features);
    if (refused)
      throw new PublishError('PUBLISH_INVALID', `Cannot publish to '${topic}': ${refused.message}.`, refused);
    return this.broker.publish(packet);
  }

  /** Shows each message that the broker accepts, as it does so. Returns a function that stops it. */
  onPublish(watcher: (message: BrokerMessage) => void): () => void {
    this.broker.watchers.add(watcher);
    return () => void this.broker.watchers.delete(watcher);
  }

  retained(filter = '#'): BrokerMessage[] {
    return this.broker.retained.match(filter, this.clock.now());
  }

  /**
   * Refuses the next `count` publishes of clients, on any topic or on some. At QoS 0 and on MQTT 3.1.1 the client is
   * not told. Like the other faults, it returns a function that takes it back.
   */
  refuseNextPublish(topics?: TopicSelector, count = 1, reasonCode: number = Reason.notAuthorized): () => void {
    return this.broker.refusals.add(count, topics, reasonCode);
  }

  /** Refuses subscriptions to exactly this filter, shared or not. */
  refuseFilter(filter: string): () => void {
    this.broker.refusedFilters.add(filter);
    return () => void this.broker.refusedFilters.delete(filter);
  }

  /** Delivers each of the next `count` messages that have a subscriber twice, as when a publisher sends again. */
  duplicateNext(topics?: TopicSelector, count = 1): () => void {
    return this.broker.duplicates.add(count, topics, true);
  }

  /** Cuts every connection, or one client's. Sessions stay. */
  dropConnections(clientId?: string): void {
    for (const link of this.links.values()) {
      if (clientId !== undefined && link.clientId !== clientId) continue;
      link.drop(disconnection('the connection was dropped', Reason.unspecified));
    }
  }

  /** A restart with no persistence: connections, sessions and retained messages are gone. */
  wipe(): void {
    this.dropConnections();
    this.broker.forgetEverything();
  }

  /** Ends every connection and timer, for good. */
  close(): void {
    this.isReachable = false;
    this.broker.wills.end();
    this.dropConnections();
  }

  private async connect(
    { options, signal }: ConnectRequest,
    listener: LinkListener,
    owner = { links: new Set<MemoryLink>(), isSevered: false },
  ): Promise<MemoryLink> {
    await new Promise<void>((resolve) => this.clock.linger(0, resolve));
    if (signal?.aborted) throw disconnection('the attempt was given up');
    if (!this.isReachable || owner.isSevered) throw disconnection('the broker cannot be reached');

    const clientId = options.clientId || `anonymous-${++this.anonymousClients}`;
    const rival = this.links.get(clientId);
    rival?.drop(
      rival.protocolVersion === 5 && this.options.announceTakeover !== false
        ? disconnection('the broker disconnected: Session taken over', Reason.takenOver)
        : disconnection('the broker closed the connection'),
    );
    const link: MemoryLink = new MemoryLink(this.broker, clientId, options, listener, () => {
      this.links.delete(clientId);
      owner.links.delete(link);
    });
    this.links.set(clientId, link);
    owner.links.add(link);
    listener.connected(link);
    return link;
  }
}
