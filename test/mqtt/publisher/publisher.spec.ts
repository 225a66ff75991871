import { Logger } from '@nestjs/common';
import { MqttRecordBuilder } from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import { systemClock } from '../../../lib/core/clock.js';
import type { MqttOptions } from '../../../lib/mqtt/options.js';
import { MqttPublisher } from '../../../lib/mqtt/publisher/mqtt.publisher.js';
import { type BrokerMessage, MemoryMqtt } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { type ServedMqtt, serveMqtt } from '../../../lib/testing/mqtt/tcp-server.js';

Logger.overrideLogger(false);

let broker: MemoryMqtt;
let served: ServedMqtt;
let seen: BrokerMessage[];
let publisher: MqttPublisher;
const create = (options?: Partial<MqttOptions>) => (publisher = new MqttPublisher({ url: served.url, ...options }));
const bodies = () => seen.map(({ payload }) => payload.toString());

beforeEach(async () => {
  seen = [];
  broker = new MemoryMqtt(systemClock, { maximumPacketSize: 1000 });
  broker.onPublish((message) => seen.push(message));
  served = await serveMqtt(broker);
});
afterEach(async () => {
  await publisher.close();
  await served.close();
});

describe('MqttPublisher', () => {
  it('sends the bare payload at QoS 1, under an id of its own', async () => {
    create({ clientId: 'svc' });
    for (const data of ['ON', { a: 1 }, Buffer.from('raw')]) await lastValueFrom(publisher.emit('t', data));
    expect(bodies()).toEqual(['ON', '{"a":1}', 'raw']);
    expect(seen[0]).toMatchObject({ qos: 1, retain: false, clientId: expect.stringMatching(/^svc-publisher-/) });
  });

  it("carries options, and those of Nest's record", async () => {
    const common = { contentType: 'text/plain', responseTopic: 'reply', correlationData: Buffer.from('id') };
    const properties = { ...common, userProperties: { a: ['1', '2'] }, messageExpiryInterval: 30 };
    await create().publish('t', 'x', { ...common, qos: 2, retain: true, headers: { a: ['1', '2'] }, expiry: '30s' });
    const record = new MqttRecordBuilder('x').setQoS(2).setRetain(true).setProperties(properties).build();
    await lastValueFrom(publisher.emit('t', record));
    const expected = { qos: 2, retain: true, properties, payload: Buffer.from('x') };
    expect(seen).toMatchObject([expected, expected]);
  });

  it('fails the message that is invalid, too large or refused, and no other', async () => {
    broker.refuseNextPublish('secret');
    create();
    const results = await Promise.allSettled([
      publisher.publish('a/+', 1),
      publisher.publish('t', 'x'.repeat(1000)),
      publisher.publish('secret', 1),
      publisher.publish('t', 'fine', { headers: {} }),
    ]);
    expect(results.map((result) => (result.status === 'rejected' ? result.reason.message : 'sent'))).toEqual([
      expect.stringMatching(/only a filter may/),
      expect.stringMatching(/the broker takes 1000/),
      expect.stringMatching(/Not authorized/),
      'sent',
    ]);
  });

  it('sends again after a reconnect, in order, and flushes when it closes', async () => {
    await create().connect();
    broker.dropConnections();
    const published = Promise.all(['a', 'b', 'c'].map((text) => publisher.publish('t', text)));
    await publisher.close();
    await published;
    expect(bodies()).toEqual(['a', 'b', 'c']);
    await expect(publisher.publish('t', 'd')).rejects.toMatchObject({ code: 'PUBLISHER_CLOSED' });
  });

  it('bounds its queue and its wait while the broker is away', async () => {
    await served.close();
    await expect(create({ maxQueuedPublishes: 1, publishTimeout: 300 }).connect()).rejects.toThrow(/ECONNREFUSED/);
    expect(await Promise.allSettled([publisher.publish('t', 1), publisher.publish('t', 2)])).toMatchObject([
      { reason: { code: 'PUBLISH_FAILED', message: expect.stringMatching(/ECONNREFUSED/) } },
      { reason: { code: 'PUBLISH_QUEUE_FULL' } },
    ]);
  });
});
