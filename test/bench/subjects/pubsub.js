import { appModule, consumer, job, listen, publishAll, ready, strategyOf, throughEmit } from './common.js';

const projectId = 'bench';
const [name] = job.patterns;
const peerOptions = { client: { projectId }, topic: name, subscription: name, init: false, checkExistence: false };

async function google() {
  const { PubSub } = await import('@google-cloud/pubsub');
  return new PubSub({ projectId });
}

const subjects = {
  async 'consume ours'() {
    const { PubSubModule, PubSubServer } = await import('nestjs-outcomes/pubsub');
    await listen(appModule([name], consumer(), [PubSubModule.forRoot({ projectId })]), strategyOf(PubSubServer));
  },
  async 'consume peer'() {
    const { GCPubSubServer } = await import('nestjs-google-pubsub-microservice');
    await listen(appModule([name], consumer()), { strategy: new GCPubSubServer(peerOptions) });
  },
  async 'consume raw'() {
    const handle = consumer();
    (await google()).subscription(name).on('message', (message) => {
      handle(JSON.parse(message.data.toString()).data);
      message.ack();
    });
  },
  async 'publish ours'() {
    const { PubSubPublisher } = await import('nestjs-outcomes/pubsub');
    const publisher = new PubSubPublisher({ projectId });
    publishAll(throughEmit((payload) => publisher.emit(name, payload)));
  },
  async 'publish peer'() {
    const { GCPubSubClient } = await import('nestjs-google-pubsub-microservice');
    const client = new GCPubSubClient(peerOptions);
    await client.connect();
    publishAll(throughEmit((payload) => client.emit(name, payload)));
  },
  async 'publish raw'() {
    const topic = (await google()).topic(name);
    publishAll((payload, done) => topic.publishMessage({ data: Buffer.from(JSON.stringify(payload)) }, done));
  },
};

await subjects[`${job.work} ${job.subject}`]();
ready();
