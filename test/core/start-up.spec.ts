import { Controller, Inject, Injectable } from '@nestjs/common';
import { EventPattern, MessagePattern, Transport } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { MQTT, MqttEvent, MqttModule, MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { PubSubEvent, PubSubModule } from 'nestjs-outcomes/pubsub';
import { TestApp } from 'nestjs-outcomes/testing';
import { RUNTIME } from '../../lib/core/runtime.js';
import { PausedClock } from '../../lib/testing/paused-clock.js';

const mqttOptions = { url: 'mqtt://127.0.0.1:1', clientId: 'svc' };
const mqtt = (options: object = {}) => MqttModule.forRoot({ ...mqttOptions, ...options });
const apps: TestApp[] = [];
const warnings: string[] = [];
const logger = { log() {}, error() {}, warn: (line: string) => warnings.push(line) };
beforeEach(() => void warnings.splice(0));
afterEach(() => Promise.all(apps.splice(0).map((app) => app.close())));

/** One handler for each decorator. */
async function start(decorators: MethodDecorator[], imports: any[] = [mqtt()], providers: any[] = []) {
  @Controller()
  class Handlers {}
  decorators.forEach((decorate, index) => {
    const descriptor = { value: () => undefined };
    Object.defineProperty(Handlers.prototype, `method${index}`, descriptor);
    decorate(Handlers.prototype, `method${index}`, descriptor as PropertyDescriptor);
  });
  const builder = Test.createTestingModule({ imports, controllers: [Handlers], providers });
  const app = await TestApp.start(builder.setLogger(logger));
  apps.push(app);
  return app;
}

describe('start-up', () => {
  it.each([
    [{ concurency: 1 }, /Handler 'a': unknown option 'concurency': use one of .*concurrency/],
    [{ concurrency: 0 }, /Handler 'a': option 'concurrency' is 0: give a whole number of 1 or more/],
    [{ timeout: 'soon' }, /option 'timeout' is 'soon': give a duration/],
    [{ backoff: { inital: '1s' } }, /unknown option 'backoff.inital'/],
    [{ backoff: { factor: 0.5 } }, /option 'backoff.factor' is 0.5: give a number of 1 or more/],
    [{ backoff: '1s' }, /option 'backoff' is '1s': .*object.*function/],
    [{ backoff: { initial: '1h' } }, /option 'backoff.max' .*initial/],
    [{ codec: 'toString' }, /option 'codec' is 'toString': give 'json'/],
    [{ connection: 'edge' }, /Handlers.method0.*'connection' is 'edge', which no module has/],
  ])('fails on the handler options %j, and names the fix', async (options, message) => {
    await expect(start([MqttEvent('a', options as never)])).rejects.toThrow(message);
  });

  it.each([
    { password: ['hunter2'] },
    { retryStore: 'redis://u:hunter2@host' },
    { retryStore: { password: 'hunter2' } },
  ])('keeps the secret in %j out of its error', (options) => {
    expect(() => new MqttServer({ ...mqttOptions, ...options } as never)).toThrow(
      expect.objectContaining({ message: expect.stringMatching(/^(?!.*hunter2).*is not valid/) }),
    );
  });

  it.each([
    [false, /MqttServer has handlers.*connectTransports/],
    [true, /MqttServer has handlers.*startAllMicroservices/],
  ])('warns of a server that is never started (connected: %p)', async (isConnected, warning) => {
    @Controller()
    class Handlers {
      @MqttEvent('a')
      handle() {}
    }
    const clock = new PausedClock();
    const module = await Test.createTestingModule({ imports: [mqtt()], controllers: [Handlers] })
      .overrideProvider(RUNTIME)
      .useValue({ clock })
      .setLogger(logger)
      .compile();
    const app = module.createNestApplication();
    if (isConnected) app.connectMicroservice({ strategy: app.get(MqttServer) });
    await app.init();
    await clock.advance(5000);
    await app.close();
    expect(warnings).toEqual([expect.stringMatching(warning)]);
  });

  it('fails on two handlers with one identity, and takes them with names', async () => {
    await expect(start([MqttEvent('a'), MqttEvent('a')])).rejects.toThrow(/two handlers have this identity/);
    const app = await start([MqttEvent('a'), MqttEvent('a', { name: 'audit' })]);
    await app.mqtt.publish('a', 1);
    expect([app.deliveries('a').length, app.deliveries('audit').length]).toEqual([1, 1]);
  });

  it('fails on a handler that names no transport when both servers run', async () => {
    const imports = [mqtt(), PubSubModule.forRoot({ projectId: 'p' })];
    await expect(start([EventPattern<string>('a'), PubSubEvent('bbb')], imports)).rejects.toThrow(
      /Handlers.method0.*names no transport/,
    );
  });

  it("ignores @MessagePattern with a warning, leaves other transports' handlers, and fails on one that names ours", async () => {
    await start([MessagePattern<string>('sum'), MessagePattern<string>('tcp', Transport.TCP)]);
    expect(warnings).toEqual([expect.stringMatching(/@MessagePattern 'sum' is not served/)]);
    await expect(start([MessagePattern<string>('sum', MQTT)])).rejects.toThrow(/serves events, not @MessagePattern/);
  });

  it('fails on an override that matches no handler, and on a module imported twice', async () => {
    await expect(start([MqttEvent('a')], [mqtt({ handlers: { b: {} } })])).rejects.toThrow(
      /'handlers' has 'b'.*handlers are: a/,
    );
    await expect(start([], [mqtt(), mqtt({ clientId: 'other' })])).rejects.toThrow(/MqttServer is set up twice/);
  });

  it('keeps several connections to one kind of broker apart', async () => {
    @Injectable()
    class Relay {
      constructor(@Inject(MqttPublisher.named('edge')) readonly edge: MqttPublisher) {}
    }
    const edge = MqttModule.forRootAsync({ connection: 'edge', useFactory: () => ({ ...mqttOptions, clientId: 'e' }) });
    const app = await start([MqttEvent('a'), MqttEvent('b', { connection: 'edge' })], [mqtt(), edge], [Relay]);

    expect(Object.keys(app.get(MqttServer).health().handlers)).toEqual(['a']);
    expect(Object.keys(app.get<MqttServer>(MqttServer.named('edge')).health().handlers)).toEqual(['b']);
    expect(app.get(Relay).edge).not.toBe(app.get(MqttPublisher));
    await app.get(Relay).edge.publish('b', 1);
    await app.settle();
    expect(app.deliveries('b')).toHaveLength(1);
  });
});
