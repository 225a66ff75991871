import { NestFactory } from '@nestjs/core';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { AppModule } from './app.module.js';
import { localOptions, Publisher, Server } from './broker.js';

async function main(): Promise<void> {
  const local = await startLocalBrokers(localOptions);
  process.env.BROKER_ADDRESS = local.mqttUrl;
  process.env.PUBSUB_EMULATOR_HOST = local.pubsubHost || '127.0.0.1:1';
  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
    inject: [Server],
    useFactory: (strategy: Server) => ({ strategy }),
  });
  await app.listen();
  const acked = new Promise<void>((resolve) =>
    app.get(Server).on('settled', ({ delivery, outcome }) => {
      console.log(`attempt ${delivery.attempt}: ${outcome.kind}`);
      if (outcome.kind === 'ack') resolve();
    }),
  );
  await app.get(Publisher).publish('orders', { wait: '200ms' });
  await acked;
  await app.close();
  await local.close();
}

void main();
