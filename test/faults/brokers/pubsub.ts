import { PubSub, v1 } from '@google-cloud/pubsub';
import { systemClock } from '../../../lib/core/clock.js';
import { servePubSub } from '../../../lib/testing/pubsub/grpc-server.js';
import { MemoryPubSub } from '../../../lib/testing/pubsub/memory-pubsub.js';
import { startEmulator } from '../../support/emulator.js';
import { sleep } from '../../support/wait.js';
import { PROJECT, SUBSCRIPTION, TOPIC } from '../app/settings.js';
import type { Broker, LocalBroker } from './broker.js';

/** Creates the topic and the subscription. Closing it calls `stop`. */
async function publisherAt(host: string, stop: () => Promise<void>): Promise<Broker> {
  const pubsub = new PubSub({
    projectId: PROJECT,
    apiEndpoint: host,
    emulatorMode: true,
    clientOptions: { universeDomain: 'googleapis.com' },
  });
  const [topic] = await pubsub.createTopic(TOPIC);
  await topic.createSubscription(SUBSCRIPTION);
  const config = { ...(await pubsub.getClientConfig()), 'grpc.max_reconnect_backoff_ms': 500 };
  const client = new v1.PublisherClient(config as ConstructorParameters<typeof v1.PublisherClient>[0]);
  return {
    port: Number(host.split(':')[1]),
    publish: (bodies) =>
      client.publish({ topic: topic.name, messages: bodies.map((data) => ({ data })) }, { retry: null }),
    async close() {
      await Promise.all([client.close(), pubsub.close()]);
      await stop();
    },
  };
}

/** A restart ends the gRPC server and keeps the state behind it, as the real service would. */
export async function startLocalPubSub(): Promise<LocalBroker> {
  const state = new MemoryPubSub(systemClock, PROJECT);
  let front = await servePubSub(state);
  const broker = await publisherAt(front.host, () => front.close().then(() => state.close()));
  return {
    ...broker,
    unacknowledged: () => Promise.resolve(state.stats(SUBSCRIPTION).unacked),
    async restart(outage) {
      await front.close();
      await sleep(outage);
      front = await servePubSub(state, { port: broker.port });
    },
  };
}

/** It keeps nothing across a restart, so it has none. */
export async function startGoogleEmulator(): Promise<Broker> {
  const emulator = await startEmulator();
  return publisherAt(emulator.host, () => emulator.stop());
}
