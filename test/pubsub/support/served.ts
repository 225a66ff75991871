import type { PubSubOptions } from 'nestjs-outcomes/pubsub';
import { systemClock } from '../../../lib/core/clock.js';
import { servePubSub } from '../../../lib/testing/pubsub/grpc-server.js';
import { MemoryPubSub, type PublishedMessage } from '../../../lib/testing/pubsub/memory-pubsub.js';
import { type Handlers, Service } from './service.js';

export interface Served {
  readonly broker: MemoryPubSub;
  /** Points Google's client at the broker. */
  readonly client: { projectId: string; apiEndpoint: string; emulatorMode: true };
  on(this: void, topic: string): PublishedMessage[];
  start(this: void, handlers: Handlers, options?: PubSubOptions): Promise<Service>;
  /** Cuts every connection, and takes no more. */
  stop(this: void): Promise<void>;
}

/** Runs `test` in real time against the in-memory broker, over gRPC and through Google's client. */
export async function overGrpc(test: (served: Served) => Promise<void>): Promise<void> {
  const broker = new MemoryPubSub(systemClock);
  const local = await servePubSub(broker);
  const client = { projectId: broker.projectId, apiEndpoint: local.host, emulatorMode: true } as const;
  const services: Service[] = [];
  const published: PublishedMessage[] = [];
  broker.onPublish((message) => published.push(message));
  try {
    await test({
      broker,
      client,
      on: (topic) => published.filter((message) => message.topic.endsWith(`/${topic}`)),
      start: async (handlers, options) => {
        const service = await Service.create(handlers, { ...client, ...options });
        services.push(service);
        await service.app.listen();
        return service;
      },
      stop: () => local.close(),
    });
  } finally {
    await Promise.all(services.map((service) => service.close()));
    await local.close();
    broker.close();
  }
}
