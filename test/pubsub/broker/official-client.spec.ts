import { type Message, PubSub } from '@google-cloud/pubsub';
import { systemClock } from '../../../lib/core/clock.js';
import { servePubSub } from '../../../lib/testing/pubsub/grpc-server.js';
import { MemoryPubSub } from '../../../lib/testing/pubsub/memory-pubsub.js';
import { until } from '../../support/wait.js';

it("serves Google's high-level client", async () => {
  const broker = new MemoryPubSub(systemClock);
  const served = await servePubSub(broker);
  const clientOptions = { universeDomain: 'googleapis.com' };
  const pubsub = new PubSub({ apiEndpoint: served.host, projectId: 'test-project', clientOptions });
  try {
    const [topic] = await pubsub.createTopic('orders');
    const [subscription] = await topic.createSubscription('workers');
    const ids: string[] = [];
    subscription.on('message', (message: Message) => (ids.push(message.id) === 1 ? message.nack() : message.ack()));
    const id = await topic.publishMessage({ json: { n: 1 } });
    await until(() => broker.stats('workers').unacked === 0);
    expect(ids).toEqual([id, id]);
    await subscription.close();
    await subscription.delete();
    expect([await topic.exists(), await subscription.exists()]).toEqual([[true], [false]]);
  } finally {
    await pubsub.close();
    await served.close();
    broker.close();
  }
});
