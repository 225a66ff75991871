import type { Clock } from '../core/clock.js';
import { CODECS, encodeBody } from '../core/codec.js';
import { type Pattern, patternText } from '../core/pattern.js';
import { FilterIndex } from '../mqtt/connection/topics.js';
import type { MqttConnector, OutboundPacket } from '../mqtt/link.js';
import { packetOf } from '../mqtt/publisher/publish-options.js';
import { isStoreTraffic } from '../mqtt/retained-store/store-topics.js';
import { MemoryMqtt } from './mqtt/memory-mqtt.js';
import { readablePayload } from './records.js';
import type { AfterPublish, TestMqtt } from './test-brokers.js';

/** A test's side of one in-memory MQTT broker. The retry store's own traffic is hidden from it. */
class MqttBroker implements TestMqtt {
  readonly memory: MemoryMqtt;
  private readonly log: OutboundPacket[] = [];

  constructor(
    clock: Clock,
    private readonly afterPublish: AfterPublish,
    readonly at: (url: string) => TestMqtt,
  ) {
    this.memory = new MemoryMqtt(clock, { isWatched: true });
    this.memory.onPublish((packet) => isStoreTraffic(packet) || this.log.push(packet));
  }

  async publish(topic: Pattern, data: unknown, options: Parameters<TestMqtt['publish']>[2] = {}): Promise<void> {
    const { wait, ...publishOptions } = options;
    this.memory.publish(packetOf(patternText(topic), encodeBody(CODECS.json, data, topic), publishOptions));
    await this.afterPublish({ wait });
  }

  published(filter: string): ReturnType<TestMqtt['published']> {
    const index = new FilterIndex<true>();
    index.add(filter, true);
    return this.log
      .filter(({ topic }) => index.match(topic).length > 0)
      .map(({ topic, payload, qos, retain, properties }) => ({
        topic,
        payload: readablePayload(payload),
        headers: { ...properties?.userProperties },
        qos,
        retain,
      }));
  }

  failNextPublish(only?: string): void {
    this.memory.refuseNextPublish((topic) => (only === undefined ? !isStoreTraffic({ topic }) : topic === only));
  }

  dropConnections(): void {
    this.memory.dropConnections();
  }

  duplicateNext(): void {
    this.memory.duplicateNext((topic) => !isStoreTraffic({ topic }));
  }
}

/** A broker for each address that the app uses. */
export class MqttBrokers {
  /** The one at the first address that the app connects to. */
  readonly first: TestMqtt;
  private readonly byAddress = new Map<string, MqttBroker>();
  private readonly create: () => MqttBroker;

  constructor(clock: Clock, afterPublish: AfterPublish) {
    this.create = () => new MqttBroker(clock, afterPublish, (url) => this.at(url));
    this.first = this.create();
  }

  newProcess(): ReturnType<MemoryMqtt['newProcess']> {
    const processes = new Map<MqttBroker, ReturnType<MemoryMqtt['newProcess']>>();
    const connector: MqttConnector = (request, listener) => {
      const broker = this.at(request.url);
      const process = processes.get(broker) ?? broker.memory.newProcess();
      processes.set(broker, process);
      return process.connector(request, listener);
    };
    return { connector, sever: () => processes.forEach((process) => process.sever()) };
  }

  private at(url: string): MqttBroker {
    const { host } = new URL(url);
    const broker = this.byAddress.get(host) ?? (this.byAddress.size === 0 ? (this.first as MqttBroker) : this.create());
    this.byAddress.set(host, broker);
    return broker;
  }
}
