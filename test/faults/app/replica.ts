// One replica of the service under test. It tells its parent its health ten times a second.
import 'reflect-metadata';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { type AsyncMicroserviceOptions, Ctx, Payload } from '@nestjs/microservices';
import type { Delivery, HandlerOutcome } from 'nestjs-outcomes';
import { retryStoreAt } from '../../support/retry-store.js';
import { ackFirst } from './ack-first.js';
import { clientIdOf, type ReplicaSettings } from './settings.js';
import { type Server, wire } from './transport.js';
import { Worker } from './worker.js';

process.on('disconnect', () => process.exit(1));
const settings: ReplicaSettings = JSON.parse(process.argv[2]);

const retryStore = await retryStoreAt(settings.storeUrl);
/** Beside a store, half of the delays are over `maxLease`, and so are parked. */
const maxLease = retryStore && settings.scenario.longestDelay / 2;
const { module, serverType, OnJob } = await wire(settings.transport, {
  mqtt: {
    url: `mqtt://127.0.0.1:${settings.brokerPort}`,
    clientId: clientIdOf(settings.replica),
    group: 'workers',
    retryStore,
  },
  pubsub: { ackExtension: settings.scenario.lease, retryStore, maxLease },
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
