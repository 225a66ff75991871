import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { Aedes } from 'aedes';
import { HandlerOutcome, RETRY_COUNT_HEADER } from 'nestjs-outcomes';
import { freePort, sleep, until } from '../../support/wait.js';
import { startProxy } from './support/proxy.js';
import { onMosquitto, Scene } from './support/scene.js';
import { ack, gate, range, type Service } from './support/service.js';
import { TestStore } from './support/test-store.js';

const sorted = (numbers: number[]): number[] => numbers.toSorted((a, b) => a - b);

/** Whatever the broker had for the service has arrived once a later message has. */
async function catchUp(scene: Scene, service: Service): Promise<void> {
  const before = service.of('end').length;
  await scene.publish('end', 0);
  await until(() => service.of('end').length > before);
}

describe('a graceful stop', () => {
  onMosquitto('keeps the session, so that what is published meanwhile arrives', async (scene) => {
    const { opened, open } = gate();
    const first = await scene.service({ t: () => opened });
    await scene.publish('t', -1);
    await until(() => first.seen.length === 1);
    const closed = first.close();
    await scene.publishAll('t', range(50));
    open();
    await closed;
    await scene.publishAll('t', range(100).slice(50));

    const second = await scene.service({ t: ack });
    await until(() => second.seen.length >= 100);
    expect(sorted([...first.payloads(), ...second.payloads()])).toEqual([-1, ...range(100)]);
  });

  onMosquitto('repeats nothing that finished behind a message that never began, and keeps QoS 0', async (scene) => {
    const { opened, open } = gate();
    const first = await scene.service({ slow: [() => opened, { concurrency: 1 }], fast: ack });
    await scene.publishAll('slow', [0, 1, 2]);
    await scene.publish('slow', 3, { qos: 0 });
    await scene.publishAll('fast', range(20));
    await until(() => first.of('fast').length === 20);
    const closed = first.close();
    await until(() => first.server.health().handlers.slow.queued === 0);
    open();
    await closed;

    const second = await scene.service({ slow: ack, fast: ack, end: ack });
    await catchUp(scene, second);
    await until(() => second.of('slow').length >= 3);
    expect([first.payloads('slow'), sorted(second.payloads('slow')), second.payloads('fast')]).toEqual([
      [0],
      [1, 2, 3],
      [],
    ]);
  });

  for (const [backlog, shutdownTimeout] of [
    ['works off', 25_000],
    ['hands over', 600],
  ] as const) {
    onMosquitto(`of an ephemeral replica ${backlog} its share, and leaves no session to take more`, async (scene) => {
      const retryStore = new TestStore();
      const options = { group: 'g', session: 'ephemeral', concurrency: 1, shutdownTimeout, retryStore } as const;
      const leaving = await scene.service({ t: () => sleep(20) }, { ...options, clientId: 'pod-1' });
      const staying = await scene.service({ t: ack }, { ...options, clientId: 'pod-2' });
      await scene.publishAll('t', range(200));
      await leaving.close();
      await scene.publishAll('t', range(300).slice(200));

      const handled = () => [leaving, staying].flatMap((service) => service.payloads());
      await until(() => new Set(handled()).size === 300, 30_000);
      expect(leaving.codes).not.toContain('SESSION_NOT_ENDED');
      if (backlog === 'works off') expect([leaving.seen.length, handled().length]).toEqual([100, 300]);
      else expect(leaving.seen.length).toBeLessThan(100);
      const returning = await scene.client({ clientId: 'pod-1', clean: false });
      expect(returning['connackPacket']?.sessionPresent).toBe(false);
    });
  }
});

describe('a connection that drops', () => {
  for (const protocolVersion of [5, 4] as const) {
    onMosquitto(
      `repeats neither running nor parked work, with protocolVersion ${protocolVersion}`,
      async (scene) => {
        const proxy = await startProxy(scene);
        const { opened, open } = gate();
        // The memory store parks no blocker, so the first message keeps every acknowledgement back.
        const service = await scene.service(
          { t: (n) => (n === 0 ? opened : HandlerOutcome.retryAfter('1h')), end: ack },
          { url: proxy.url, retryStore: 'memory' },
        );
        scene.defer(open);
        await scene.publishAll('t', range(10));
        await until(() => service.server.waiting().length === 9);
        for (const cuts of [1, 2, 3]) {
          proxy.cutConsumer();
          await until(() => service.codes.length >= cuts && service.server.health().status === 'up');
          await catchUp(scene, service);
        }
        expect([service.payloads('t'), service.server.waiting().length]).toEqual([range(10), 9]);

        open();
        await service.close();
        const next = await scene.service({ t: ack, end: ack });
        await catchUp(scene, next);
        expect(next.payloads('t')).toEqual([]);
      },
      { protocolVersion },
    );
  }

  onMosquitto(
    'with its session is subscribed again, and acknowledges no new message for an old one',
    async (scene, broker) => {
      const [old, fresh] = [gate(), gate()];
      const options = { retryStore: 'memory', reconnectPeriod: 100, shutdownTimeout: 0 } as const;
      const service = await scene.service({ t: (age) => (age === 0 ? old : fresh).opened }, options);
      await scene.publish('t', 0);
      await until(() => service.seen.length === 1);
      await broker.restart();
      await until(() => service.codes.includes('SESSION_LOST'));
      await sleep(300);
      await scene.publish('t', 1);
      await until(() => service.seen.length === 2);
      expect(service.seen.map(({ delivery }) => delivery.getPacket().messageId)).toEqual([1, 1]);
      old.open();
      await sleep(50);
      await service.close();

      const next = await scene.service({ t: ack });
      await until(() => next.seen.length === 1);
      expect(next.payloads()).toEqual([1]);
    },
  );

  onMosquitto("with the broker's data has its waiting retries parked again", async (scene, broker) => {
    const service = await scene.service({ t: () => HandlerOutcome.retryAfter('1h') }, { reconnectPeriod: 100 });
    await scene.publishAll('t', range(20));
    await until(() => service.server.waiting().length === 20);
    await broker.restart();
    const stored = await scene.listen('nestjs-outcomes/#');
    await until(() => stored.length >= 20 && service.server.health().status === 'up', 30_000);
    await service.close();

    const next = await scene.service({ t: ack });
    await until(() => next.server.waiting().length >= 20);
    expect(next.server.waiting()).toHaveLength(20);
  });

  onMosquitto('to another client with its id is reported by name, and not fought for', async (scene) => {
    const { opened, open } = gate();
    const options = { retryStore: 'memory' } as const;
    const pods = [await scene.service({ t: () => opened }, options)];
    await scene.publishAll('t', range(50));
    await until(() => pods[0].seen.length === 50);
    pods.push(await scene.service({ t: () => opened }, options));
    scene.defer(open);
    const takeover = await until(
      () => pods.flatMap(({ errors }) => errors).find(({ code }) => code === 'CLIENT_ID_TAKEN'),
      30_000,
    );
    expect(takeover.message).toContain("clientId 'svc'");
    for (const pod of pods) expect(pod.seen.length).toBeLessThanOrEqual(50);
  });
});

describe('start-up', () => {
  test('fails where no broker listens, and names the address', async () => {
    const url = `mqtt://127.0.0.1:${await freePort()}`;
    await new Scene(url).play((scene) => expect(scene.service({ t: ack })).rejects.toThrow(url));
  });
});

describe('MQTT 3.1.1', () => {
  async function retriesAcrossARestart(scene: Scene): Promise<void> {
    const [heard, dead] = [await scene.listen('t'), await scene.listen('dead')];
    const first = await scene.service({ t: () => HandlerOutcome.retryAfter(1500) });
    await scene.publish('t', 1);
    await until(() => first.server.waiting().length === 1);
    await first.close();
    await scene.publish('t', 2);

    const second = await scene.service({
      t: [(n) => (n === 1 ? HandlerOutcome.deadLetter('no') : undefined), { deadLetterTopic: 'dead' }],
    });
    await until(() => dead.length === 1 && second.seen.length === 2);
    const retry = second.seen.find(({ payload }) => payload === 1);
    expect(retry?.delivery).toMatchObject({ attempt: 2, headers: { [RETRY_COUNT_HEADER]: '1' } });
    expect((retry?.at as number) - first.seen[0].at).toBeGreaterThanOrEqual(1500);
    expect([heard.length, String(dead[0].payload)]).toEqual([2, '1']);
  }

  onMosquitto('retries from the record across a restart on Mosquitto', retriesAcrossARestart, { protocolVersion: 4 });

  onAedes('retries from the record across a restart on aedes', retriesAcrossARestart);

  onAedes('fails start-up on a refused subscription, and names the filter', async (scene, aedes) => {
    aedes.authorizeSubscribe = (_client, subscription, done) =>
      done(null, subscription.topic === 'secret/#' ? null : subscription);
    await expect(scene.service({ t: ack, 'secret/#': ack })).rejects.toThrow(/refused the subscription to 'secret\/#'/);

    const service = await scene.service({ t: ack });
    await expect(service.subscribe('secret/#', ack)).rejects.toMatchObject({ code: 'SUBSCRIPTION_REFUSED' });
    expect(service.server.health().status).toBe('up');
  });

  onMosquitto(
    'also shelves a dead letter, since it cannot tell whether anyone got it',
    async (scene) => {
      const store = new TestStore();
      const service = await scene.service(
        { t: [() => HandlerOutcome.deadLetter('no'), { deadLetterTopic: 'unheard' }] },
        { retryStore: store },
      );
      await scene.publish('t', 1);
      await until(() => service.letters.length === 1);
      expect(store.shelf).toMatchObject([{ topic: 't', reason: 'no' }]);
    },
    { protocolVersion: 4 },
  );
});

function onAedes(name: string, body: (scene: Scene, aedes: Aedes) => Promise<void>): void {
  test(name, async () => {
    const aedes = await Aedes.createBroker();
    const server = createServer(aedes.handle);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const scene = new Scene(`mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`, 4);
    scene.defer(() => new Promise((resolve) => aedes.close(() => server.close(resolve))));
    await scene.play(() => body(scene, aedes));
  });
}

onMosquitto(
  'subscribes a group again after a restart, across which Mosquitto keeps the session but not its shared subscriptions',
  async (scene, broker) => {
    const service = await scene.service({ t: ack }, { group: 'g' });
    await broker.restart();
    await until(async () => {
      await scene.publish('t', 1);
      return service.seen.length > 0;
    });
    expect(service.payloads()).toContain(1);
  },
  { persistence: true },
);

onMosquitto(
  'a group that may not read under its client id starts in silence, and leaves no connection behind',
  async (scene, broker) => {
    const service = await scene.service({ t: ack }, { group: 'g' });
    const count = (event: RegExp) => broker.log().match(event)?.length ?? 0;
    await until(() => count(/connected .* as svc-store/g) === 2);
    await service.close();
    await until(() => count(/Client svc-store\S+ (disconnected|closed)/g) === 2);
    expect(service.errors).toEqual([]);
  },
  { protocolVersion: 4, acl: ['topic readwrite t', 'topic readwrite nestjs-outcomes/g/#'] },
);
