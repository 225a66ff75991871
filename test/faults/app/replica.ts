// One replica of the service under test. It tells its parent its health ten times a second.
import 'reflect-metadata';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { type AsyncMicroserviceOptions, Ctx, Payload } from '@nestjs/microservices';
import type { Delivery, HandlerOutcome } from 'nestjs-outcomes';
import { ackFirst } from './ack-first.js';
import { clientIdOf, type ReplicaSettings } from './settings.js';
import { type Server, wire } from './transport.js';
import { Worker } from './worker.js';

process.on('disconnect', () => process.exit(1));
const settings: ReplicaSettings = JSON.parse(process.argv[2]);

async function redisStore(port: number): Promise<RetryStore> {
  const [{ Redis }, { RedisRetryStore }] = await Promise.all([import('ioredis'), import('nestjs-outcomes/mqtt')]);
  // The store reports its own failures.
  return new RedisRetryStore(new Redis(port, '127.0.0.1').on('error', () => undefined));
}

const { module, serverType, OnJob } = await wire(settings.transport, {
  mqtt: {
    url: `mqtt://127.0.0.1:${settings.brokerPort}`,
    clientId: clientIdOf(settings.replica),
    group: 'workers',
    ...(settings.redisPort && { retryStore: await redisStore(settings.redisPort) }),
  },
  pubsub: { ackExtension: settings.scenario.lease },
});

@Controller()
class Jobs {
  constructor(private readonly worker: Worker) {}

  @OnJob
  handle(@Payload() { id }: { id: number }, @Ctx() delivery: Delivery): HandlerOutcome | Promise<HandlerOutcome> {
    if (settings.scenario.acksFirst) return ackFirst((attempt) => this.worker.handle(id, attempt));
    return this.worker.handle(id, delivery.attempt);
  }
}

@Module({ imports: [module], controllers: [Jobs], providers: [{ provide: Worker, useValue: new Worker(settings) }] })
class AppModule {}

const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
  inject: [serverType],
  useFactory: (strategy: Server) => ({ strategy }),
});
await app.enableShutdownHooks().listen();
const server = app.get(serverType);
setInterval(() => process.send!(server.health().status), 100);
