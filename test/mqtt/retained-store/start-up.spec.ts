import { checkMqttOptions } from '../../../lib/mqtt/options.js';
import { RetainedStore } from '../../../lib/mqtt/retained-store/retained-store.js';
import { closeReplicas, replica } from '../../store/support.js';
import { findMosquitto, startMosquitto } from '../../support/mosquitto.js';

(findMosquitto() ? describe : describe.skip)('the retained store at start-up', () => {
  it.each([
    ['may not write', 5, { acl: ['topic read #'] }],
    ['may not write, and is not told', 4, { acl: ['topic read #'] }],
    ['may not read', 5, { acl: ['topic write #'] }],
    ['has small records dropped, and is not told', 4, { config: ['message_size_limit 600'] }],
    ['may not retain', 5, { config: ['retain_available false'] }],
  ] as const)('fails where it %s, with the ACL line and the other choices', async (_, protocolVersion, options) => {
    const mosquitto = await startMosquitto(options as never);
    const { endpoint } = checkMqttOptions({ url: mosquitto.url, protocolVersion, connectTimeout: '2s' });
    await expect(replica(() => new RetainedStore(endpoint), { prefix: 'svc' })).rejects.toThrow(
      /topic readwrite svc\/#.*RedisRetryStore.*'memory'/s,
    );
    await closeReplicas();
    await mosquitto.stop();
  });
});
