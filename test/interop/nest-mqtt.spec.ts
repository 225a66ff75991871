import 'reflect-metadata';
import { Controller, type INestMicroservice } from '@nestjs/common';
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
  ];
  for (const [index, [pattern, data]] of events.entries()) {
    await lastValueFrom(client.emit(pattern, data), { defaultValue: undefined });
    await until(() => seen.length > index);
  }
  expect(seen).toEqual([
    { payload: { id: 1, data: 2 }, topic: 'orders/1', headers: {} },
    { payload: 'text', topic: 'orders/2', headers: { tenant: 'a' } },
    { payload: [3] },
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
      const module = await Test.createTestingModule({ controllers: [Handlers, Requests] }).compile();
      const strategy = new ServerMqtt({ url, protocolVersion: 5 });
      const app: INestMicroservice = closeLater(module.createNestMicroservice({ strategy, logger: false }));
      await app.listen();
      await pingUntilAnswered();
      await exchange(closeLater(new MqttPublisher({ url, codec: 'nest' })), app.get(Handlers));
    });

    it('answers send() beside our server, in one app', async () => {
      const module = await Test.createTestingModule({
        imports: [MqttModule.forRoot({ url, clientId: 'ours' })],
        controllers: [Requests],
      }).compile();
      const app = closeLater(module.createNestApplication({ logger: false }));
      app.connectMicroservice({ strategy: app.get(MqttServer) });
      app.connectMicroservice({ transport: Transport.MQTT, options: { url } });
      await app.startAllMicroservices();
      await app.init();
      await pingUntilAnswered();
      expect(await lastValueFrom(closeLater(new ClientMqtt({ url })).send('ping', 0))).toBe('pong');
    });
  });
}
