import { ClientProxyFactory, MqttRecordBuilder, Transport } from '@nestjs/microservices';
import { appModule, consumer, job, listen, publishAll, ready, strategyOf, throughEmit } from './common.js';

const { url, qos, patterns } = job;
const session = {
  clientId: `bench-${process.pid}`,
  protocolVersion: 5,
  clean: false,
  properties: { sessionExpiryInterval: 1, receiveMaximum: 1000 },
};

const subjects = {
  async 'consume ours'() {
    const { MqttModule, MqttServer } = await import('nestjs-outcomes/mqtt');
    const module = MqttModule.forRoot({ url, clientId: session.clientId, qos });
    await listen(appModule(patterns, consumer(), [module]), strategyOf(MqttServer));
  },
  async 'consume peer'() {
    const options = { url, ...session, subscribeOptions: { qos } };
    await listen(appModule(patterns, consumer()), { transport: Transport.MQTT, options });
    // It does not wait for SUBACK.
    await new Promise((resolve) => setTimeout(resolve, 300));
  },
  async 'consume raw'() {
    const client = await (await import('mqtt')).connectAsync(url, session);
    const handle = consumer();
    client.on('message', (_, body) => handle(JSON.parse(body.toString())));
    await client.subscribeAsync(patterns, { qos });
  },
  async 'publish ours'() {
    const { MqttPublisher } = await import('nestjs-outcomes/mqtt');
    const publisher = new MqttPublisher({ url });
    publishAll(throughEmit((payload) => publisher.emit(job.topic, payload)));
  },
  async 'publish peer'() {
    const client = ClientProxyFactory.create({ transport: Transport.MQTT, options: { url, protocolVersion: 5 } });
    await client.connect();
    publishAll(throughEmit((payload) => client.emit(job.topic, new MqttRecordBuilder(payload).setQoS(qos).build())));
  },
  async 'publish raw'() {
    const client = await (await import('mqtt')).connectAsync(url, { protocolVersion: 5 });
    publishAll((payload, done) => client.publish(job.topic, JSON.stringify(payload), { qos }, done));
  },
};

await subjects[`${job.work} ${job.subject}`]();
ready();
