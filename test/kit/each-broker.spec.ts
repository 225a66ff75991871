import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { Controller, Inject, Post, ValidationPipe } from '@nestjs/common';
import { EventPattern, Payload } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { IsInt } from 'class-validator';
import { Redis } from 'ioredis';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttEvent, MqttModule, MqttPublisher, MqttServer, RedisRetryStore } from 'nestjs-outcomes/mqtt';
import { PubSubModule, PubSubPublisher } from 'nestjs-outcomes/pubsub';
import { TestApp } from 'nestjs-outcomes/testing';
import { silent, startJobs, track } from './app.js';

const done = () => undefined;

describe('TestApp on Pub/Sub', () => {
  it('fails to start on a missing subscription', async () => {
    await expect(startJobs('pubsub', done, { subscriptions: {} })).rejects.toThrow(/subscriptions\/jobs/);
  });

  it('refuses a missing topic and an illegal attribute', async () => {
    const app = await startJobs('pubsub', done);
    await expect(app.pubsub.publish('nowhere', 1)).rejects.toThrow(/nowhere/);
    await expect(app.get(PubSubPublisher).publish('nowhere', 1)).rejects.toThrow(/nowhere/);
    await expect(app.pubsub.publish('jobs', 1, { headers: { long: 'x'.repeat(1025) } })).rejects.toThrow(/long/);
  });

  it('has ordering and a dead-letter policy', async () => {
    const subscriptions = {
      jobs: { topic: 'jobs', ordering: true, deadLetterPolicy: { topic: 'dead', maxAttempts: 5 } },
    };
    const app = await startJobs('pubsub', (id) => id === 1 && HandlerOutcome.retryAfter('1s'), { subscriptions });
    await app.pubsub.publish('jobs', 1, { orderingKey: 'k' });
    await app.advance('5s');
    expect(app.deliveries('jobs').map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4, 5]);
    expect(app.pubsub.published('dead')).toMatchObject([{ payload: 1 }]);
    expect(app.pubsub.published('jobs')).toEqual([{ topic: 'jobs', payload: 1, headers: {}, orderingKey: 'k' }]);
  });
});

describe('TestApp on MQTT', () => {
  it('refuses an illegal topic and header', async () => {
    const app = await startJobs('mqtt', done);
    await expect(app.mqtt.publish('jobs/+', 1)).rejects.toThrow(/jobs\/\+/);
    await expect(app.mqtt.publish('jobs', 1, { headers: { note: '\0' } })).rejects.toThrow(/note/);
  });

  it("shows copies by filter, and none of the store's traffic", async () => {
    const app = await startJobs('mqtt', (_, { attempt }) => attempt === 1 && HandlerOutcome.retry());
    await app.mqtt.publish('jobs', 1, { qos: 0, retain: true });
    expect(app.mqtt.published('#')).toMatchObject([
      { topic: 'jobs', qos: 0, retain: true, headers: {} },
      { topic: 'jobs', retain: false, headers: { 'x-retry-count': '1' } },
    ]);
  });

  it('keeps retries through a crash without touching a Redis store', async () => {
    const redis = new Redis({ port: 1, host: '127.0.0.1', lazyConnect: true });
    const app = await startJobs('mqtt', (_, { attempt }) => attempt === 1 && HandlerOutcome.retryAfter('1m'), {
      module: { retryStore: new RedisRetryStore(redis) },
    });
    await app.mqtt.publish('jobs', 1);
    await app.restart({ crash: true });
    await app.advance('1m');
    expect(app.deliveries('jobs').map(({ attempt }) => attempt)).toEqual([1, 2]);
    expect(redis.status).toBe('wait');
  });

  it('has a broker for each address', async () => {
    @Controller()
    class Bridge {
      constructor(@Inject(MqttPublisher.named('cloud')) private readonly cloud: MqttPublisher) {}
      @MqttEvent('readings')
      forward(@Payload() reading: unknown) {
        return this.cloud.publish('readings', reading);
      }
    }
    const imports = [
      MqttModule.forRoot({ connection: 'cloud', url: 'mqtt://127.0.0.1:2' }),
      MqttModule.forRoot({ url: 'mqtt://127.0.0.1:1', clientId: 'bridge' }),
    ];
    const app = await track(TestApp.start(Test.createTestingModule({ imports, controllers: [Bridge] })));
    await app.mqtt.publish('readings', 1);
    expect(app.deliveries('readings')).toHaveLength(1);
    expect(app.mqtt.at('mqtt://127.0.0.1:2').published('readings')).toHaveLength(1);
  });
});

describe('TestApp', () => {
  class Job {
    @IsInt()
    id!: number;
  }
  @Controller()
  class Plain {
    @EventPattern('jobs')
    job(@Payload() _job: Job) {}
  }

  it('applies configure, after a restart too, to the servers that it is told to start', async () => {
    const imports = [MqttModule.forRoot({ url: 'mqtt://127.0.0.1:1', clientId: 'svc' }), PubSubModule.forRoot({})];
    const builder = Test.createTestingModule({ imports, controllers: [Plain] }).setLogger(silent);
    const app = await track(
      TestApp.start(builder, { servers: [MqttServer], configure: (nest) => nest.useGlobalPipes(new ValidationPipe()) }),
    );
    await app.restart();
    await app.mqtt.publish('jobs', { id: 'one' });
    expect(app.deadLetters()).toMatchObject([
      { topic: undefined, reason: expect.stringMatching(/id must be an integer/) },
    ]);
  });

  it('runs each hook once, and serves what a provider subscribes in one', async () => {
    const hooks: string[] = [];
    const manual = {
      provide: 'manual',
      inject: [MqttServer],
      useFactory: (server: MqttServer) => ({
        onModuleInit: () => (hooks.push('init'), server.subscribe('manual', done)),
        onApplicationBootstrap: () => hooks.push('bootstrap'),
        onModuleDestroy: () => hooks.push('destroy'),
      }),
    };
    const imports = [MqttModule.forRoot({ url: 'mqtt://127.0.0.1:1', clientId: 'svc' }), PubSubModule.forRoot({})];
    const app = await TestApp.start(Test.createTestingModule({ imports, providers: [manual] }));
    await app.mqtt.publish('manual', 1);
    await app.close();
    expect(app.deliveries('manual')).toHaveLength(1);
    expect(hooks).toEqual(['init', 'bootstrap', 'destroy']);
  });

  it('serves HTTP beside the transports', async () => {
    @Controller()
    class Gateway {
      constructor(private readonly mqtt: MqttPublisher) {}
      @Post('jobs')
      submit() {
        return this.mqtt.publish('jobs', { id: 1 });
      }
    }
    const imports = [MqttModule.forRoot({ url: 'mqtt://127.0.0.1:1', clientId: 'svc' })];
    const app = await track(
      TestApp.start(Test.createTestingModule({ imports, controllers: [Gateway, Plain] }), { http: true }),
    );
    const server = app.getHttpServer().listen(0, '127.0.0.1');
    await once(server, 'listening');
    const { status } = await fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}/jobs`, {
      method: 'POST',
    });
    await app.settle();
    expect([status, app.deliveries('jobs').length]).toEqual([201, 1]);
  });

  it('says what is wrong with its own set-up', async () => {
    await expect(TestApp.start(Test.createTestingModule({}))).rejects.toThrow(/imports PubSubModule or MqttModule/);
    await expect(startJobs('mqtt', done, { subscription: {} } as never)).rejects.toThrow(
      /unknown option 'subscription'/,
    );
  });
});
