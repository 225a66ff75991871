import { Controller, Inject, Injectable, type OnModuleInit } from '@nestjs/common';
import { Ctx, EventPattern, MqttContext, Payload } from '@nestjs/microservices';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MQTT, MqttEvent, MqttModule, MqttServer } from 'nestjs-outcomes/mqtt';
import { sleep, until } from '../../support/wait.js';
import { onMosquitto } from './support/scene.js';
import { ack, type Handle, range } from './support/service.js';

describe.each([5, 4] as const)('routing with protocolVersion %i', (protocolVersion) => {
  onMosquitto(
    'gives each of several overlapping handlers a message once, and lets each retry alone',
    async (scene) => {
      const retryOnce: Handle = (_, { attempt }) => (attempt === 1 ? HandlerOutcome.retry() : undefined);
      const service = await scene.service({
        'a/b/c': retryOnce,
        'a/+/c': ack,
        'a/#': ack,
        twin: [ack, { topic: 'a/#' }],
        'x/#': ack,
      });
      await scene.publish('a/b/c', 1);
      await until(() => service.seen.length >= 5);
      await scene.publish('x', 1);
      await until(() => service.of('x/#').length === 1);

      expect(service.seen.map(({ handler, delivery }) => `${handler} ${delivery.params.join()}`).sort()).toEqual([
        'a/# b/c',
        'a/+/c b',
        'a/b/c ',
        'a/b/c ',
        'twin b/c',
        'x/# ',
      ]);
    },
    { protocolVersion },
  );

  onMosquitto(
    'replays a retained message once to each handler that does not skip it',
    async (scene) => {
      await scene.publish('state/1', 'true', { retain: true });
      const service = await scene.service({ 'state/1': ack, 'state/+': ack, 'state/#': [ack, { retained: 'skip' }] });
      await scene.publish('state/1', 'false', { retain: true });
      await until(() => service.seen.filter(({ payload }) => !payload).length === 3);

      const history = (handler: string) =>
        service.of(handler).map(({ payload, delivery }) => [payload, delivery.retained]);
      for (const handler of ['state/1', 'state/+'])
        expect(history(handler)).toEqual([
          [true, true],
          [false, false],
        ]);
      expect(history('state/#')).toEqual([[false, false]]);
    },
    { protocolVersion },
  );

  onMosquitto(
    'keeps the backlog of a handler that is added while the app bootstraps, or after',
    async (scene) => {
      const early: unknown[] = [];
      @Injectable()
      class Subscribing implements OnModuleInit {
        constructor(@Inject(MqttServer) private readonly server: MqttServer) {}

        async onModuleInit(): Promise<void> {
          await sleep(200);
          await this.server.subscribe('t/early', (payload) => void early.push(payload));
        }
      }
      await (await scene.service({ 't/early': ack, late: ack })).close();
      await scene.publishAll('t/early', range(3));
      await scene.publishAll('late', range(3));

      const service = await scene.service({}, {}, { providers: [Subscribing] });
      await until(() => early.length === 3 && service.server.waiting().length === 3);
      await service.subscribe('late', ack);
      await until(() => service.seen.length === 3);

      expect([early, service.payloads()]).toEqual([range(3), range(3)]);
      expect(service.seen[0].delivery.attempt).toBe(1);
      expect(service.letters).toEqual([]);
    },
    { protocolVersion },
  );

  onMosquitto(
    'gives a handler whose filter has changed what was queued under the old one',
    async (scene) => {
      await (await scene.service({ 'a/+': ack })).close();
      await scene.publishAll('a/b', range(3));
      const service = await scene.service({ 'a/#': ack });
      await until(() => service.seen.length === 3);
      expect(service.payloads()).toEqual(range(3));
    },
    { protocolVersion },
  );
});

describe('handlers', () => {
  onMosquitto("written for Nest's MqttContext run unchanged, on object patterns too", async (scene) => {
    const seen: unknown[] = [];
    @Controller()
    class Legacy {
      @EventPattern<string>('sensors/+')
      sensor(@Payload() data: unknown, @Ctx() context: MqttContext): void {
        seen.push([data, context.getTopic(), context.getPacket().qos, context instanceof MqttContext]);
      }

      @EventPattern({ role: 'user', cmd: 'created' }, MQTT)
      created(@Payload() data: unknown): void {
        seen.push(data);
      }
    }
    await scene.service({}, {}, { controllers: [Legacy] });
    await scene.publish('sensors/1', { pattern: 'sensors/1', data: 21 });
    await scene.publish('{"cmd":"created","role":"user"}', { pattern: { role: 'user', cmd: 'created' }, data: 'Ann' });
    await until(() => seen.length === 2);
    expect(seen).toEqual([[21, 'sensors/1', 1, true], 'Ann']);
  });

  onMosquitto("get a device's JSON whole, whichever keys it has", async (scene) => {
    const service = await scene.service({ device: ack });
    const bodies = [
      { id: 7, data: 1 },
      { pattern: 'zigzag', data: 1 },
      { pattern: 'device', data: 1, id: 2 },
    ];
    await scene.publishAll('device', bodies);
    await until(() => service.seen.length === 3);
    expect(service.payloads()).toEqual(bodies);
  });

  onMosquitto('count on from a count that a message brings, and read a malformed one as 0', async (scene) => {
    const service = await scene.service({ t: ack });
    for (const count of ['2', '-1', '1e3', 'many', ['1', '2']]) {
      await scene.publish('t', 1, { properties: { userProperties: { 'x-retry-count': count } } });
    }
    await until(() => service.seen.length === 5);
    expect(service.seen.map(({ delivery }) => [delivery.attempt, delivery.headers['x-retry-count']])).toEqual([
      [3, '2'],
      ...range(4).map(() => [1, '0']),
    ]);
  });

  onMosquitto('take their topic from configuration, under a logical name', async (scene) => {
    const seen: unknown[] = [];
    @Controller()
    class Readings {
      @MqttEvent('readings')
      store(@Payload() reading: unknown): void {
        seen.push(reading);
      }
    }
    const module = MqttModule.forRootAsync({
      useFactory: async () => ({
        url: scene.url,
        clientId: 'svc',
        handlers: { readings: { topic: 'prod/+/readings' } },
      }),
    });
    await scene.service({}, {}, { module, controllers: [Readings] });
    await scene.publish('readings', 1);
    await scene.publish('prod/7/readings', 2);
    await until(() => seen.length > 0);
    expect(seen).toEqual([2]);
  });

  onMosquitto("all join the server's group, except one that opts out", async (scene) => {
    const replica = (clientId: string) =>
      scene.service({ a: ack, 'b/+': ack, all: [ack, { group: false }] }, { clientId, group: 'g' });
    const replicas = [await replica('one'), await replica('two')];
    for (const topic of ['a', 'b/1', 'all']) await scene.publishAll(topic, range(10));
    await until(() => replicas.every((service) => service.of('all').length === 10));
    for (const service of replicas) expect([service.of('a').length, service.of('b/+').length]).toEqual([5, 5]);
  });

  onMosquitto('subscribe at their own QoS, and retry at each, also for a QoS 2 publisher', async (scene) => {
    const retryOnce: Handle = (_, { attempt }) => (attempt === 1 ? HandlerOutcome.retryAfter(20) : undefined);
    const service = await scene.service({ zero: [retryOnce, { qos: 0 }], one: retryOnce });
    for (const topic of ['zero', 'one']) await scene.publish(topic, 1, { qos: 2 });
    await until(() => service.seen.length === 4);
    const levels = (handler: string) => service.of(handler).map(({ delivery }) => delivery.qos);
    expect([levels('zero'), levels('one')]).toEqual([
      [0, 0],
      [1, 1],
    ]);
  });

  onMosquitto('can await a publish under the one configured id, and retry, on a stable connection', async (scene) => {
    const heard = await scene.listen('out');
    const service = await scene.service({
      in: async (_, { attempt }) => {
        await service.publisher.publish('out', attempt === 1 ? 'ON' : Buffer.from([0xff, 0, 0x80]), { headers: {} });
        return attempt === 1 ? HandlerOutcome.retry() : undefined;
      },
    });
    await scene.publish('in', 1);
    await until(() => heard.length === 2);
    expect(heard.map(({ payload }) => payload)).toEqual([Buffer.from('ON'), Buffer.from([0xff, 0, 0x80])]);
    expect(service.errors).toEqual([]);
  });
});
