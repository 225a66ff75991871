import { Controller, Get, type INestApplication } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import { EventPattern, Payload, Transport } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { connectTransports, OutcomesHealthIndicator } from 'nestjs-outcomes';
import { MqttEvent, MqttModule, MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { PubSubModule } from 'nestjs-outcomes/pubsub';
import { type LocalBrokers, startLocalBrokers } from 'nestjs-outcomes/testing';
import { until } from '../support/wait.js';

let local: LocalBrokers;
let app: INestApplication;
const seen: unknown[] = [];
const logs: unknown[] = [];
beforeEach(async () => {
  seen.length = logs.length = 0;
  local = await startLocalBrokers();
});
afterEach(async () => {
  await app.close();
  await local.close();
});

@Controller()
class Handlers {
  @MqttEvent('a')
  @Get('page')
  handle(@Payload() payload: unknown) {
    seen.push(payload);
    return 'fine';
  }

  onModuleInit() {
    seen.push('init');
  }
}

async function create(controllers: any[], providers: any[] = []) {
  const imports = [
    MqttModule.forRoot({ url: local.mqttUrl, clientId: 'svc' }),
    PubSubModule.forRoot({ projectId: 'p', apiEndpoint: local.pubsubHost }),
  ];
  const note = (line: unknown) => void logs.push(line);
  const builder = Test.createTestingModule({ imports, controllers, providers });
  const module = await builder.setLogger({ log() {}, warn: note, error: note }).compile();
  return (app = module.createNestApplication());
}

const inUse = () => Object.keys(app.get(OutcomesHealthIndicator).check());

it.each([
  ['before', ['startAllMicroservices', 'init']],
  ['after', ['init', 'startAllMicroservices']],
] as const)(
  'connects the servers that have handlers, with a later global pipe, when started %s the app',
  async (_, steps) => {
    await create([Handlers]);
    expect(connectTransports(app)).toHaveLength(1);
    expect(connectTransports(app)).toEqual([]);
    await app[steps[0]]();
    app.useGlobalPipes({ transform: (value) => value + 1 });
    await app[steps[1]]();
    await app.get(MqttPublisher).publish('a', 1);
    await until(() => seen.length > 1);
    expect(seen).toEqual(['init', 2]);
    expect(inUse()).toEqual(['MqttServer']);
    expect(logs.filter((line) => !String(line).includes('useGlobalPipes'))).toEqual([]);
  },
);

it.each(['onModuleInit', 'later'])('starts a server that gets its first handler %s', async (when) => {
  const subscribe = (server: MqttServer) => server.subscribe('b', (payload) => void seen.push(payload));
  const useFactory = (server: MqttServer) => ({ [when]: () => subscribe(server) });
  await create([], [{ provide: 'subscriber', inject: [MqttServer], useFactory }]);
  expect(connectTransports(app)).toEqual([]);
  await app.startAllMicroservices();
  await app.init();
  await app.get('subscriber').later?.();
  await app.get(MqttPublisher).publish('b', 1);
  expect(await until(() => seen[0])).toBe(1);
  expect(inUse()).toEqual(['MqttServer']);
});

it('fails for a handler that no server would get, and in an app with no transport', async () => {
  @Controller()
  class Stray {
    @MqttEvent('a', { connection: 'edge' })
    handle() {}
  }
  await create([Stray]);
  expect(() => connectTransports(app)).toThrow(/Stray.handle.*'edge', which no module has/);
  app = (await Test.createTestingModule({}).compile()).createNestApplication();
  expect(() => connectTransports(app)).toThrow(/needs a module that imports PubSubModule or MqttModule/);
});

it("leaves Nest's own MQTT server its handlers, without a warning", async () => {
  @Controller()
  class Old {
    @EventPattern<string>('old', Transport.MQTT)
    handle() {}
  }
  await create([Old]);
  expect(connectTransports(app)).toEqual([]);
  app.connectMicroservice({ transport: Transport.MQTT, options: { url: local.mqttUrl } });
  await app.init();
  expect(logs).toEqual([]);
});

it('gives an HTTP route no enhancer, even on the method of a handler', async () => {
  await create([Handlers]);
  connectTransports(app);
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');
  const config = app.get(ApplicationConfig);
  const keys = ['__guards__', '__interceptors__', '__pipes__', '__exceptionFilters__'];
  expect(
    [
      config.getGlobalGuards(),
      config.getGlobalInterceptors(),
      config.getGlobalPipes(),
      config.getGlobalFilters(),
      ...[Handlers, Reflect.get(Handlers.prototype, 'handle')].flatMap((target) =>
        keys.map((key) => Reflect.getMetadata(key, target) ?? []),
      ),
    ].flat(),
  ).toEqual([]);
  expect(await (await fetch(`${await app.getUrl()}/page`)).text()).toBe('fine');
});
