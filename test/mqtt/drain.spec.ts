import type { MqttConnector } from '../../lib/mqtt/link.js';
import { Drain } from '../../lib/mqtt/operations/drain.js';
import { checkMqttOptions } from '../../lib/mqtt/options.js';
import { MemoryMqtt } from '../../lib/testing/mqtt/memory-mqtt.js';
import { PausedClock } from '../../lib/testing/paused-clock.js';

const url = 'mqtt://127.0.0.1:1';
const ignore = () => undefined;

/** A retired session with 50 messages, and a drain whose connection stalls for `stall` ms. */
async function drain(clientId: string, stall: number) {
  const clock = new PausedClock();
  const broker = new MemoryMqtt(clock);
  const session = { clientId: 'retired', clean: false, properties: { sessionExpiryInterval: 3600 } };
  const resume = () =>
    broker.connector({ url, options: session }, { connected: ignore, message: ignore, closed: ignore });
  const retired = await resume();
  await retired.subscribe([{ filter: 't', qos: 1 }]);
  await retired.end();
  for (let n = 0; n < 50; n++) broker.publish({ topic: 't', payload: Buffer.from(String(n)) });

  const mqtt: MqttConnector = (request, listener) =>
    broker.connector(request, { ...listener, message: (packet) => clock.after(stall, () => listener.message(packet)) });
  const { endpoint } = checkMqttOptions({ url, clientId }, { clock, connectors: { mqtt, pubsub: undefined } });
  const stored: unknown[] = [];
  const put = async (records: readonly unknown[]) => void stored.push(...records);
  const result = new Drain(endpoint, { put, clock, prefix: 'svc', group: undefined }, { filters: ['t'] })
    .run()
    .catch((error) => error.code);
  await clock.advance(45_000);
  return { result: await result, stored: stored.length, isKept: (await resume()).features.sessionPresent };
}

describe('draining a session', () => {
  it('takes no silence for its end', async () => {
    expect(await drain('retired', 5000)).toEqual({ result: 50, stored: 50, isKept: false });
  });

  it('leaves it alone where nothing comes through', async () => {
    expect(await drain('retired', 600_000)).toEqual({ result: 'DRAIN_FAILED', stored: 0, isKept: true });
  });

  it('says so for an id that has none', async () => {
    expect(await drain('mistyped', 0)).toEqual({ result: 'NOT_FOUND', stored: 0, isKept: true });
  });
});
