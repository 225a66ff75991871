import { Logger } from '@nestjs/common';
import { connectWithMqttJs } from '../../../lib/mqtt/connection/mqtt-js-link.js';
import { MqttPublisher } from '../../../lib/mqtt/publisher/mqtt.publisher.js';
import { findMosquitto, type Mosquitto, startMosquitto } from '../../support/mosquitto.js';
import { Peer, PERSISTENT } from '../connection/peer.js';

Logger.overrideLogger(false);

(findMosquitto() ? describe : describe.skip)('MqttPublisher on Mosquitto', () => {
  let broker: Mosquitto;
  let publisher: MqttPublisher;

  beforeEach(async () => {
    // With a 'topic' line instead, Mosquitto queues nothing for an anonymous session that it has restored.
    broker = await startMosquitto({ persistence: true, acl: 'pattern readwrite open/#' });
  });
  afterEach(async () => {
    await publisher.close();
    await broker.stop();
  });

  it.each([5, 4] as const)(
    'keeps order across a restart, and flushes at close, on version %i',
    async (protocolVersion) => {
      const session = {
        clean: false,
        clientId: 'reader',
        properties: { ...PERSISTENT.properties, receiveMaximum: 1000 },
      };
      const reader = () => Peer.connect(connectWithMqttJs, broker.url, session);
      const { link } = await reader();
      await link.subscribe([{ filter: 'open/n', qos: 1 }]);
      await link.end();
      publisher = new MqttPublisher({ url: broker.url, protocolVersion, reconnectPeriod: 200 });
      await publisher.connect();

      const texts = Array.from({ length: 300 }, (_, index) => String(index));
      const publish = (text: string) => publisher.publish('open/n', text);
      const published = texts.slice(0, 150).map(publish);
      await broker.stop();
      published.push(...texts.slice(150).map(publish));
      await Promise.all([...published, publisher.close(), broker.start()]);

      const resumed = await reader();
      const arrived = await resumed.received(texts.length);
      await resumed.link.end();
      expect([...new Set(arrived)]).toEqual(texts);
    },
  );

  it('fails the one message that the ACL denies, with the reason', async () => {
    publisher = new MqttPublisher({ url: broker.url });
    const [denied, allowed] = ['closed/a', 'open/a'].map((topic) => publisher.publish(topic, 1));
    await expect(denied).rejects.toThrow("Cannot publish to 'closed/a': the broker refused it: Not authorized.");
    await expect(allowed).resolves.toBeUndefined();
  });
});
