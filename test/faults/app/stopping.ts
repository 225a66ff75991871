// An app whose handlers are still running when SIGTERM comes. The first provider to be destroyed ends the process on
// the spot, so whatever the broker has seen was sent before that.
import 'reflect-metadata';
import { Controller, Global, Injectable, Module, type OnModuleDestroy } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import { sleep } from '../../support/wait.js';
import { clientIdOf, type StoppingSettings } from './settings.js';
import { type Server, wire } from './transport.js';

process.on('disconnect', () => process.exit(1));
const { transport, brokerPort, isHybrid }: StoppingSettings = JSON.parse(process.argv[2]);
const sigterm = new Promise((resolve) => process.once('SIGTERM', resolve));
const { module, serverType, OnJob } = await wire(transport, {
  mqtt: { url: `mqtt://127.0.0.1:${brokerPort}`, clientId: clientIdOf(0), group: 'workers' },
});
let finished = 0;

@Injectable()
class Resource implements OnModuleDestroy {
  onModuleDestroy(): void {
    // Pipes are synchronous.
    process.stdout.write(`destroyed with ${finished} finished\n`);
    process.kill(process.pid, 'SIGKILL');
  }
}

@Controller()
class Jobs {
  @OnJob
  async handle(): Promise<void> {
    process.send!('running');
    await sigterm;
    await sleep(300);
    finished++;
  }
}

@Global()
@Module({ providers: [Resource, { provide: 'user of the server', inject: [serverType], useFactory: () => ({}) }] })
class GlobalModule {}

@Module({ controllers: [Jobs], providers: [Resource] })
class FeatureModule {}

@Module({ imports: [GlobalModule, module, FeatureModule], providers: [Resource] })
class AppModule {}

if (isHybrid) {
  const app = await NestFactory.create(AppModule);
  app.connectMicroservice({ strategy: app.get(serverType) }, { inheritAppConfig: true });
  await app.enableShutdownHooks().startAllMicroservices();
  await app.listen(0, '127.0.0.1');
} else {
  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
    inject: [serverType],
    useFactory: (strategy: Server) => ({ strategy }),
  });
  await app.enableShutdownHooks().listen();
}
process.send!('listening');
