import { ConfigurationError } from 'nestjs-outcomes';
import { type MqttOptions, MqttServer } from 'nestjs-outcomes/mqtt';
import { Service } from './support/service.js';

const url = 'mqtt://127.0.0.1:1';

describe('MQTT options', () => {
  test.each([
    ['t', { qos: 2 }, /'qos' is 2: give 0 or 1 \(QoS 2 is confirmed before a handler runs/],
    ['t', { group: 'a/b' }, /'group' is 'a\/b'/],
    ['t', { retained: true }, /'retained' is true: give 'deliver' or 'skip'/],
    ['t', { retryTopic: 'r/+' }, /'retryTopic' is 'r\/\+'/],
    ['t', { deadLetterTopic: 'dead/#' }, /'deadLetterTopic' is 'dead\/#'/],
    ['t', { retryTopik: 'r' }, /unknown option 'retryTopik'/],
    ['a/#', { deadLetterTopic: 'a/dead' }, /would come straight back/],
    ['$share/g/a/+', { deadLetterTopic: 'a/dead' }, /would come straight back/],
    ['t', { deadLetterTopic: 'r', retryTopic: 'r' }, /would come straight back/],
    ['a/#/b', {}, /'a\/#\/b' is no MQTT topic or filter: it has '#' before its last level/],
  ])('of the handler %s refuse %j', (pattern, options, message) => {
    const subscribe = () => new MqttServer({ url }).subscribe(pattern, () => undefined, options as object);
    expect(subscribe).toThrow(ConfigurationError);
    expect(subscribe).toThrow(message);
  });

  test.each([
    [{ session: 'clean' }, /'session' is 'clean'/],
    [{ retryStore: 'redis' }, /'retryStore' is 'redis'.*new RedisRetryStore/],
    [{ storePrefix: 'a/#' }, /'storePrefix' is 'a\/#'/],
    [{ maxPending: 0 }, /'maxPending' is 0/],
    [{ topic: 't' }, /unknown option 'topic'/],
  ])('of the server refuse %j', (options, message) => {
    expect(() => new MqttServer({ url, ...options } as MqttOptions)).toThrow(message);
  });

  test.each([
    [{}, /'clientId' is missing/],
    [{ clientId: 'pod-1', session: 'ephemeral' }, /give a 'group' or a 'storePrefix'/],
  ] as const)('%j will do for publishing, and fail when the server opens', async (options, message) => {
    const service = await Service.create({ url, ...options }, {});
    await expect(service.app.listen()).rejects.toThrow(message);
    await service.close();
  });
});
