import { PubSub } from '@google-cloud/pubsub';
import { connectAsync } from 'mqtt';
import { MQTT, MqttEvent, MqttModule, MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { PUBSUB, PubSubEvent, PubSubModule, PubSubPublisher, PubSubServer } from 'nestjs-outcomes/pubsub';

export interface Seen {
  body: Buffer;
  headers: Record<string, unknown>;
}

/** A running broker, with its official client to send and watch through. */
export interface Broker {
  Module: any;
  Server: any;
  Publisher: any;
  Event: (pattern: string, options?: object) => MethodDecorator;
  transport: symbol;
  /** `address` is both the handler's pattern and the topic that reaches it. */
  moduleOptions(address: string): object;
  handlerOptions(address: string): object;
  send(topic: string, body: string | Buffer, headers?: Record<string, string>): Promise<unknown>;
  /** Collects what is published to a topic from now on. */
  watch(topic: string): Promise<Seen[]>;
  stop(): Promise<void>;
}

export async function mqttBroker(url: string, stop: () => Promise<unknown>): Promise<Broker> {
  const client = await connectAsync(url, { protocolVersion: 5 });
  client.setMaxListeners(0);
  return {
    Module: MqttModule,
    Server: MqttServer,
    Publisher: MqttPublisher,
    Event: MqttEvent,
    transport: MQTT,
    moduleOptions: (address) => ({ url, clientId: address }),
    handlerOptions: () => ({}),
    send: (topic, body, userProperties) =>
      client.publishAsync(topic, body, { qos: 1, ...(userProperties && { properties: { userProperties } }) }),
    async watch(topic) {
      const seen: Seen[] = [];
      client.on('message', (from, body, { properties }) => {
        if (from === topic) seen.push({ body, headers: { ...properties?.userProperties } });
      });
      await client.subscribeAsync(topic, { qos: 1 });
      return seen;
    },
    async stop() {
      await client.endAsync(true);
      await stop();
    },
  };
}

export function pubsubBroker(host: string, stop: () => Promise<unknown>): Broker {
  process.env.PUBSUB_EMULATOR_HOST = host;
  const projectId = 'contract';
  const client = new PubSub({ projectId });
  const watchers: { close(): Promise<void> }[] = [];
  return {
    Module: PubSubModule,
    Server: PubSubServer,
    Publisher: PubSubPublisher,
    Event: PubSubEvent,
    transport: PUBSUB,
    moduleOptions: () => ({ projectId }),
    handlerOptions: (address) => ({ createWithTopic: address }),
    send: (topic, body, attributes) => client.topic(topic).publishMessage({ data: Buffer.from(body), attributes }),
    async watch(name) {
      const seen: Seen[] = [];
      const [topic] = await client.topic(name).get({ autoCreate: true });
      await topic.createSubscription(`${name}-watcher`);
      const subscription = client.subscription(`${name}-watcher`, { streamingOptions: { maxStreams: 1 } });
      watchers.push(subscription);
      subscription.on('message', (message) => {
        seen.push({ body: message.data, headers: { ...message.attributes } });
        message.ack();
      });
      return seen;
    },
    async stop() {
      await Promise.all(watchers.map((watcher) => watcher.close()));
      await client.close();
      await stop();
    },
  };
}
