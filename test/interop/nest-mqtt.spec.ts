import 'reflect-metadata';
import { Controller } from '@nestjs/common';
import {
  ClientMqtt,
  Ctx,
  EventPattern,
  MessagePattern,
  MqttContext,
  MqttRecordBuilder,
  Payload,
  ServerMqtt,
  Transport,
} from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttModule, MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { lastValueFrom } from 'rxjs';
import { systemClock } from '../../lib/core/clock.js';
import { MemoryMqtt } from '../../lib/testing/mqtt/memory-mqtt.js';
import { serveMqtt } from '../../lib/testing/mqtt/tcp-server.js';
import { findMosquitto, startMosquitto } from '../support/mosquitto.js';
import { until } from '../support/wait.js';

/** Written for Nest's own transport, and run unchanged on both. */
@Controller()
class Handlers {
  readonly seen: object[] = [];

  @EventPattern<string>('orders/+')
  order(@Payload() payload: unknown, @Ctx() context: MqttContext) {
    const headers = { ...context.getPacket().properties?.userProperties };
    this.seen.push({ payload, topic: context.getTopic(), headers });
  }

  @EventPattern({ role: 'user', cmd: 'created' })
  user(@Payload() payload: unknown) {
    this.seen.push({ payload });
  }

  @EventPattern(42)
  numbered(@Payload() payload: unknown) {
    this.seen.push({ payload });
  }
}

@Controller()
class Requests {
  @MessagePattern('ping', Transport.MQTT)
  ping() {
    return 'pong';
  }
}

async function exchange(client: ClientMqtt | MqttPublisher, { seen }: Handlers): Promise<void> {
  const record = new MqttRecordBuilder('text').setQoS(1).setProperties({ userProperties: { tenant: 'a' } });
  const events = [
    ['orders/1', { id: 1, data: 2 }],
    ['orders/2', record.build()],
    [{ cmd: 'created', role: 'user' }, [3]],
    [42, 0],
  ];
  for (const [index, [pattern, data]] of events.entries()) {
    await lastValueFrom(client.emit(pattern, data), { defaultValue: undefined });
    await until(() => seen.length > index);
  }
  expect(seen).toEqual([
    { payload: { id: 1, data: 2 }, topic: 'orders/1', headers: {} },
    { payload: 'text', topic: 'orders/2', headers: { tenant: 'a' } },
    { payload: [3] },
    { payload: 0 },
  ]);
}

const brokers = {
  'the local broker': () => serveMqtt(new MemoryMqtt(systemClock)),
  Mosquitto: () => startMosquitto().then((broker) => ({ url: broker.url, close: () => broker.stop() })),
};

for (const [name, start] of Object.entries(brokers)) {
  (name === 'Mosquitto' && !findMosquitto() ? describe.skip : describe)(`Nest's MQTT transport, on ${name}`, () => {
    let url: string;
    const toClose: { close(): unknown }[] = [];
    const closeLater = <T extends { close(): unknown }>(thing: T): T => (toClose.unshift(thing), thing);

    /** Nest's server is listening before its subscriptions are in place. */
    const pingUntilAnswered = async (): Promise<void> => {
      const client = closeLater(new ClientMqtt({ url }));
      let answer: unknown;
      await until(() => {
        client.send('ping', 0).subscribe({ next: (value) => (answer = value), error: () => undefined });
        return answer === 'pong';
      });
    };

    const startNestServer = async (): Promise<Handlers> => {
      const module = await Test.createTestingModule({ controllers: [Handlers, Requests] }).compile();
      const strategy = new ServerMqtt({ url, protocolVersion: 5 });
      await closeLater(module.createNestMicroservice({ strategy, logger: false })).listen();
      await pingUntilAnswered();
      return module.get(Handlers);
    };

    beforeEach(async () => void ({ url } = closeLater(await start())));
    afterEach(async () => {
      for (const thing of toClose.splice(0)) await thing.close();
    });

    it('emits to our server', async () => {
      const module = await Test.createTestingModule({
        imports: [MqttModule.forRoot({ url, clientId: 'ours' })],
        controllers: [Handlers],
      }).compile();
      const app = closeLater(module.createNestMicroservice({ strategy: module.get(MqttServer), logger: false }));
      await app.listen();
      await exchange(closeLater(new ClientMqtt({ url, protocolVersion: 5 })), app.get(Handlers));
    });

    it("consumes what our publisher emits with codec: 'nest'", async () => {
      await exchange(closeLater(new MqttPublisher({ url, codec: 'nest' })), await startNestServer());
    });

    it("reads our bare payloads, but crops one that has a 'data' key", async () => {
      const { seen } = await startNestServer();
      const publisher = closeLater(new MqttPublisher({ url }));
      await publisher.publish('orders/1', { order: 1 });
      await publisher.publish('orders/1', { order: 2, data: 'inner' });
      await until(() => seen.length >= 2);
      expect(seen).toMatchObject([{ payload: { order: 1 } }, { payload: 'inner' }]);
    });

    it('takes the copy of our retry for a new event', async () => {
      const { seen } = await startNestServer();
      const ours = closeLater(new MqttServer({ url, clientId: 'ours' }));
      await ours.subscribe('orders/1', (_, { attempt }) =>
        attempt === 1 ? HandlerOutcome.retry() : HandlerOutcome.ack(),
      );
      await new Promise<void>((resolve, reject) => void ours.listen((error) => (error ? reject(error) : resolve())));
      await lastValueFrom(closeLater(new ClientMqtt({ url })).emit('orders/1', 7), { defaultValue: undefined });
      await until(() => seen.length >= 2);
      expect(seen).toMatchObject([{ payload: 7 }, { payload: 7, headers: { 'x-retry-count': '1' } }]);
    });

    it('answers send() beside our server, in one app, where both run an event that names no transport', async () => {
      const module = await Test.createTestingModule({
        imports: [MqttModule.forRoot({ url, clientId: 'ours' })],
        controllers: [Handlers, Requests],
      }).compile();
      const app = closeLater(module.createNestApplication({ logger: false }));
      app.connectMicroservice({ strategy: app.get(MqttServer) });
      app.connectMicroservice({ transport: Transport.MQTT, options: { url } });
      await app.startAllMicroservices();
      await app.init();
      await pingUntilAnswered();
      const client = closeLater(new ClientMqtt({ url }));
      expect(await lastValueFrom(client.send('ping', 0))).toBe('pong');

      const { seen } = app.get(Handlers);
      client.emit(42, 'once');
      await until(() => seen.length >= 2);
      expect(seen).toEqual([{ payload: 'once' }, { payload: 'once' }]);
    });
  });
}
