import type { Clock } from '../../core/clock.js';
import { PublishError } from '../../core/errors.js';
import { disconnection } from '../../mqtt/connection/link-errors.js';
import { PROTOCOL_MAX_PACKET_SIZE } from '../../mqtt/connection/publish-rules.js';
import { propertiesFault, topicFault } from '../../mqtt/connection/topics.js';
import type { MqttConnector, OutboundPacket } from '../../mqtt/link.js';
import { Broker } from './broker.js';
import { MemoryLink } from './memory-link.js';

export interface MemoryMqttOptions {
  /** For each session, beyond what is in flight. Default: no limit. */
  readonly maxQueued?: number;
  readonly maximumPacketSize?: number;
}

type TopicTest = (topic: string) => boolean;

/** An MQTT 5 and 3.1.1 broker in memory, on a given clock. */
export class MemoryMqtt {
  readonly connector: MqttConnector = this.newProcess().connector;
  readonly broker: Broker;
  readonly maximumPacketSize: number;
  private readonly refusals: TopicTest[] = [];
  private readonly duplicates: TopicTest[] = [];
  private readonly refusedFilters = new Set<string>();

  constructor(
    private readonly clock: Clock,
    { maxQueued = Infinity, maximumPacketSize = PROTOCOL_MAX_PACKET_SIZE }: MemoryMqttOptions = {},
  ) {
    this.maximumPacketSize = maximumPacketSize;
    this.broker = new Broker(clock, maxQueued, {
      refusesPublish: (topic) => spend(this.refusals, topic),
      refusesFilter: (filter) => this.refusedFilters.has(filter),
      duplicates: (topic) => spend(this.duplicates, topic),
    });
  }

  /** A connector whose links can be severed together, as a crash would; its later ones are refused. */
  newProcess(): { connector: MqttConnector; sever(): void } {
    const links: MemoryLink[] = [];
    let isSevered = false;
    return {
      connector: async (request, listener) => {
        await new Promise<void>((resolve) => this.clock.linger(0, resolve));
        if (isSevered || request.signal?.aborted) throw disconnection('the attempt was given up');
        const link = new MemoryLink(this.broker, this.clock, request, this.maximumPacketSize, listener);
        links.push(link);
        return link;
      },
      sever: () => {
        isSevered = true;
        for (const link of links.splice(0)) link.sever();
      },
    };
  }

  /** Publishes at once, and meets no injected refusal. Returns the reason code. */
  publish({
    qos = 1,
    retain = false,
    ...rest
  }: Pick<OutboundPacket, 'topic' | 'payload'> & Partial<OutboundPacket>): number {
    const badTopic = topicFault(rest.topic);
    const fault = badTopic ? `the topic is not valid: ${badTopic}` : propertiesFault(rest.properties ?? {});
    if (fault) throw new PublishError('PUBLISH_INVALID', `Cannot publish to '${rest.topic}': ${fault}.`);
    return this.broker.publish({ qos, retain, ...rest });
  }

  /** Shows each message that the broker takes, from anyone. */
  onPublish(listener: (packet: OutboundPacket) => void): void {
    this.broker.publishListeners.add(listener);
  }

  refuseNextPublish(applies: TopicTest = () => true): void {
    this.refusals.push(applies);
  }

  refuseFilter(filter: string): void {
    this.refusedFilters.add(filter);
  }

  duplicateNext(applies: TopicTest = () => true): void {
    this.duplicates.push(applies);
  }

  dropConnections(): void {
    this.broker.dropAll();
  }
}

/** Uses up the first fault that applies to the topic. */
function spend(faults: TopicTest[], topic: string): boolean {
  const index = faults.findIndex((applies) => applies(topic));
  if (index >= 0) faults.splice(index, 1);
  return index >= 0;
}
