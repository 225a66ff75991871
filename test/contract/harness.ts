import { randomUUID } from 'node:crypto';
import { Controller, type INestApplication, type INestMicroservice, Module, UseInterceptors } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import type { Delivery, OutcomesError, SettledEvent } from 'nestjs-outcomes';
import { until } from '../support/wait.js';
import type { Broker } from './brokers.js';

export interface Call {
  payload: any;
  delivery: Delivery;
  at: number;
}

export interface Setup {
  handle?: (payload: any, delivery: Delivery, controller: any) => unknown;
  options?: object;
  moduleOptions?: object;
  /** Nest gives a value where a handler has no interceptor, and an Observable where it has. */
  intercepted?: boolean;
  mode?: 'standalone' | 'hybrid';
  hybridOptions?: object;
  /** In place of the typed decorator. */
  pattern?: (address: string, options: object) => MethodDecorator;
  /** Written above the pattern's decorator. */
  decorators?: MethodDecorator[];
  controller?: ClassDecorator;
  payload?: { decorator?: ParameterDecorator; type?: unknown };
  imports?: any[];
  providers?: any[];
  configure?: (app: INestApplication | INestMicroservice) => unknown;
  /** For the microservice of a hybrid app. */
  configureMicroservice?: (microservice: INestMicroservice) => unknown;
}

export type Harness = Awaited<ReturnType<typeof startApp>>;

const passThrough = { intercept: (_: unknown, next: any) => next.handle() };

export const uniqueName = () => `t-${randomUUID()}`;

/** A real Nest app with one handler, on its own topic. */
export async function startApp(broker: Broker, setup: Setup = {}, address = uniqueName()) {
  const calls: Call[] = [];
  const settled: SettledEvent[] = [];
  const errors: OutcomesError[] = [];
  const logs: string[] = [];

  class Handlers {
    handle(payload: unknown, delivery: Delivery) {
      calls.push({ payload, delivery, at: Date.now() });
      return setup.handle?.(payload, delivery, this);
    }
  }
  const { prototype } = Handlers;
  Reflect.defineMetadata('design:paramtypes', [setup.payload?.type ?? Object, Object], prototype, 'handle');
  (setup.payload?.decorator ?? Payload())(prototype, 'handle', 0);
  Ctx()(prototype, 'handle', 1);
  const options = { ...broker.handlerOptions(address), ...setup.options };
  for (const decorate of [
    (setup.pattern ?? broker.Event)(address, options),
    ...(setup.intercepted ? [UseInterceptors(passThrough)] : []),
    ...(setup.decorators ?? []),
  ]) {
    decorate(prototype, 'handle', Object.getOwnPropertyDescriptor(prototype, 'handle')!);
  }
  (setup.controller ?? Controller())(Handlers);

  @Module({
    imports: [
      broker.Module.forRoot({ ...broker.moduleOptions(address), ...setup.moduleOptions }),
      ...(setup.imports ?? []),
    ],
    controllers: [Handlers],
    providers: setup.providers,
  })
  class AppModule {}

  const note = (line: unknown) => void logs.push(String(line));
  const appOptions = { logger: { log: () => undefined, warn: note, error: note }, abortOnError: false };
  const app =
    setup.mode === 'hybrid'
      ? await NestFactory.create(AppModule, appOptions)
      : await NestFactory.createMicroservice(AppModule, {
          ...appOptions,
          inject: [broker.Server],
          useFactory: (strategy: any) => ({ strategy }),
        } as never);
  const server = app.get(broker.Server);
  server.on('settled', (event: SettledEvent) => settled.push(event));
  server.on('error', (error: OutcomesError) => errors.push(error));
  try {
    await setup.configure?.(app);
    if ('connectMicroservice' in app) {
      const microservice = app.connectMicroservice(
        { strategy: server },
        setup.hybridOptions ?? { inheritAppConfig: true },
      );
      setup.configureMicroservice?.(microservice);
      await app.startAllMicroservices();
      await app.init();
    } else await app.listen();
  } catch (error) {
    await app.close();
    throw error;
  }

  return {
    app,
    server,
    address,
    calls,
    settled,
    errors,
    logs,
    send: (body: unknown = {}, headers?: Record<string, string>) =>
      broker.send(address, typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body), headers),
    /** The kinds of the first `count` outcomes, once there are that many. */
    async outcomes(count: number) {
      await until(() => settled.length >= count, 20_000);
      return settled.map(({ outcome }) => outcome.kind);
    },
  };
}

/** What a part of the contract gets. Apps from `start` are closed after each test. */
export interface Contract {
  broker: () => Broker;
  start: (setup?: Setup, address?: string) => Promise<Harness>;
}
