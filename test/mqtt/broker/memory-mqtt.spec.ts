import { execFile, spawnSync } from 'node:child_process';
import { promisify } from 'node:util';
import { systemClock } from '../../../lib/core/clock.js';
import type { ClientOptions } from '../../../lib/mqtt/connection/connection-options.js';
import { MemoryMqtt } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { serveMqtt } from '../../../lib/testing/mqtt/tcp-server.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import { Peer, PERSISTENT } from '../connection/peer.js';

let clock: PausedClock;
let broker: MemoryMqtt;
beforeEach(() => {
  clock = new PausedClock(0);
  broker = new MemoryMqtt(clock, { maxQueued: 2 });
});

const settled = async <T>(work: Promise<T>) => (await Promise.all([work, clock.settle()]))[0];
const publish = (text: string, properties?: object) =>
  broker.publish({ topic: 't', payload: Buffer.from(text), properties });
const bodies = ({ packets }: Peer) => packets.map(({ payload }) => payload.toString());
async function subscriber(options: ClientOptions = {}, connector = broker.connector) {
  const peer = await settled(Peer.connect(connector, '', options));
  await settled(peer.link.subscribe([{ filter: 't', qos: 1 }]));
  return peer;
}

describe('the memory broker', () => {
  const away = { ...PERSISTENT, clientId: 'away' };

  it('loses what is beyond its queue, expires messages, and then the session', async () => {
    await settled((await subscriber(away)).link.end());
    publish('short', { messageExpiryInterval: 5 });
    publish('long', { messageExpiryInterval: 30 });
    expect([publish('overflow'), broker.overflowed]).toEqual([0, 1]);
    await clock.advance(10_000);
    const peer = await subscriber(away);
    expect([bodies(peer), peer.packets[0].properties]).toEqual([['long'], { messageExpiryInterval: 20 }]);
    await settled(peer.link.end());
    await clock.advance(60_000);
    expect(publish('late')).toBe(16);
    expect((await subscriber(away)).link.features.sessionPresent).toBe(false);
  });

  it("severs one process's links for good, and publishes its will after the delay", async () => {
    const watcher = await subscriber();
    const process = broker.newProcess();
    const will = { topic: 't', payload: 'gone', properties: { willDelayInterval: 5 } };
    const victim = await subscriber({ ...away, will }, process.connector);
    process.sever();
    await clock.advance(4999);
    expect([bodies(watcher), victim.closedBy?.refused]).toEqual([[], false]);
    await clock.advance(1);
    expect(bodies(watcher)).toEqual(['gone']);
    await expect(subscriber(away, process.connector)).rejects.toThrow('cannot be reached');
  });

  it('refuses and duplicates on request', async () => {
    const peer = await subscriber();
    broker.refuseNextPublish('t');
    broker.duplicateNext();
    broker.refuseFilter('secret');
    await expect(settled(peer.publish('t', 'a'))).rejects.toMatchObject({ refused: true, reasonCode: 135 });
    await settled(Promise.all([peer.publish('t', 'b'), peer.publish('t', 'c')]));
    expect(bodies(peer)).toEqual(['b', 'b', 'c']);
    expect(await settled(peer.link.subscribe([{ filter: 'secret', qos: 1 }]))).toEqual([135]);
  });

  it('pages through 100,000 retained messages', () => {
    const payload = Buffer.from('x');
    for (let id = 0; id < 100_000; id++) broker.publish({ topic: `s/${id % 1000}/${id}`, payload, retain: true });
    const pages = Array.from({ length: 1000 }, (_, page) => broker.retained(`s/${page}/+`).length);
    expect(new Set(pages)).toEqual(new Set([100]));
  });

  (spawnSync('mosquitto_pub', ['--help']).error ? it.skip : it).each(['5', '311'])(
    'serves mosquitto_pub and mosquitto_sub on version %s',
    async (version) => {
      const served = await serveMqtt(new MemoryMqtt(systemClock));
      const common = ['-h', '127.0.0.1', '-p', new URL(served.url).port, '-V', version, '-q', '2', '-t', 'a/b'];
      try {
        await promisify(execFile)('mosquitto_pub', [...common, '-r', '-m', 'hello'], { timeout: 10_000 });
        const { stdout } = await promisify(execFile)('mosquitto_sub', [...common, '-C', '1', '-W', '10']);
        expect(stdout).toBe('hello\n');
      } finally {
        await served.close();
      }
    },
  );
});
