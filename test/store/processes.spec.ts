import { MqttPublisher } from 'nestjs-outcomes/mqtt';
import { PubSubPublisher } from 'nestjs-outcomes/pubsub';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { type DatabaseName, INSTALLED_DATABASES, startDatabase } from '../support/databases.js';
import { findEmulator, startEmulator } from '../support/emulator.js';
import { findMosquitto, startMosquitto } from '../support/mosquitto.js';
import { sleep, until } from '../support/wait.js';
import { Fleet } from './fleet.js';
import { many } from './support.js';

type Defer = (cleanUp: () => unknown) => void;

/** These mostly wait for leases and restarts, so they run side by side. */
function story(name: string, isAvailable: unknown, body: (defer: Defer) => Promise<void>): void {
  const run = async () => {
    const cleanUps: (() => unknown)[] = [];
    try {
      await body((cleanUp) => cleanUps.push(cleanUp));
    } finally {
      for (const cleanUp of cleanUps.reverse()) await cleanUp();
    }
  };
  (isAvailable ? it.concurrent : it.skip)(name, run, 240_000);
}

const has = (store: DatabaseName | undefined) => !store || INSTALLED_DATABASES.includes(store);

async function storeUrlOf(store: DatabaseName | undefined, defer: Defer): Promise<string | undefined> {
  const database = store && (await startDatabase(store));
  defer(() => database?.stop());
  return database?.url;
}

async function pubsubFleet(apiEndpoint: string, store: DatabaseName, defer: Defer, more = {}) {
  const options = { apiEndpoint, createWithTopic: 'jobs', ackExtension: '10s', connectTimeout: '60s', ...more };
  const fleet = new Fleet({ transport: 'pubsub', storeUrl: await storeUrlOf(store, defer), options });
  const publisher = new PubSubPublisher({ apiEndpoint });
  defer(() => Promise.all([fleet.end(), publisher.close()]));
  return { fleet, publisher };
}

async function outlastsPoison(fleet: Fleet, publisher: MqttPublisher | PubSubPublisher): Promise<void> {
  await (await fleet.start()).end('SIGTERM');
  await Promise.all(many(200, async (seq) => publisher.publish('jobs', { seq })));
  let starts = 0;
  const isOver = () => fleet.handled === 199 && fleet.runs('dead').length > 0;
  while (!isOver() && ++starts <= 8) {
    const member = fleet.spawn({ poison: 50, work: 20 });
    await until(() => !member.isAlive || isOver(), 90_000);
  }
  expect(starts).toBeLessThanOrEqual(8);
  expect(fleet.runs('dead').map(([, seq, , , reason]) => [seq, reason])).toEqual([
    [50, 'the process ended 2 times while it alone ran'],
  ]);
}

describe('a message that calls process.exit is a dead letter within eight starts, and the 199 beside it are handled', () => {
  for (const store of [undefined, 'redis', 'postgres'] as const) {
    story(`on Mosquitto with the ${store ?? 'retained'} store`, findMosquitto() && has(store), async (defer) => {
      const mosquitto = await startMosquitto();
      defer(() => mosquitto.kill());
      const options = { url: mosquitto.url, clientId: 'svc', maxAttempts: 3 };
      const fleet = new Fleet({ transport: 'mqtt', storeUrl: await storeUrlOf(store, defer), options });
      const publisher = new MqttPublisher({ url: mosquitto.url });
      defer(() => Promise.all([fleet.end(), publisher.close()]));
      await outlastsPoison(fleet, publisher);
    });
  }

  story('on Pub/Sub with a store', has('redis'), async (defer) => {
    const local = await startLocalBrokers({ mqtt: false });
    defer(() => local.close());
    const { fleet, publisher } = await pubsubFleet(local.pubsubHost, 'redis', defer);
    await outlastsPoison(fleet, publisher);
  });
});

for (const store of ['redis', 'postgres'] as const) {
  story(
    `on Google's emulator, a delay over maxLease survives SIGKILL in ${store}`,
    findEmulator() && has(store),
    async (defer) => {
      const emulator = await startEmulator();
      defer(() => emulator.stop());
      const { fleet, publisher } = await pubsubFleet(emulator.host, store, defer, { maxLease: '10s' });
      const first = await fleet.start({ delay: 40_000 });
      const id = await publisher.publish('jobs', { seq: 1 });
      await until(async () => (await first.ask()).waiting === 1, 60_000);
      await sleep(2000);
      await first.end('SIGKILL');
      await fleet.start();
      const [, , ranAt, ...rest] = await until(() => fleet.runs('ack')[0], 60_000);
      const [[, , askedAt]] = fleet.runs('retry');
      expect(rest).toEqual([2, id]);
      expect(ranAt - askedAt).toBeGreaterThanOrEqual(40_000);
      expect(ranAt - askedAt).toBeLessThan(45_000);
    },
  );
}
