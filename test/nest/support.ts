import { Controller } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { MqttEvent, MqttModule } from 'nestjs-outcomes/mqtt';
import { TestApp, type TestAppOptions } from 'nestjs-outcomes/testing';
import { track } from '../kit/app.js';

export const mqtt = (options: object = {}) =>
  MqttModule.forRoot({ url: 'mqtt://127.0.0.1:1', clientId: 'svc', ...options });

/** A TestApp, with all that it logs above the level `log`. */
export async function startLogged(metadata: Record<string, any[]>, options?: TestAppOptions) {
  const logs: string[] = [];
  const note = (line: unknown) => void logs.push(String(line));
  const builder = Test.createTestingModule({ imports: [mqtt()], ...metadata });
  const app = await track(TestApp.start(builder.setLogger({ log() {}, warn: note, error: note }), options));
  return { app, logs };
}

export interface Enhancers {
  guards?: any[];
  interceptors?: ((next: any, context: any) => unknown)[];
  pipes?: any[];
  filter?: (error: any) => unknown;
  type?: unknown;
  options?: object;
  configure?: (nest: any) => unknown;
}

/** The handler 'jobs' under global enhancers. The first interceptor is the outermost. */
export async function startEnhanced(handle: (payload: any, delivery: any) => unknown, enhancers: Enhancers = {}) {
  const { guards = [], interceptors = [], pipes = [], filter, type = Object, options } = enhancers;
  @Controller()
  class Jobs {
    @MqttEvent('jobs', options)
    job(@Payload() payload: unknown, @Ctx() delivery: any) {
      return handle(payload, delivery);
    }
  }
  Reflect.defineMetadata('design:paramtypes', [type, Object], Jobs.prototype, 'job');
  const { app, logs } = await startLogged(
    { controllers: [Jobs] },
    {
      configure(nest) {
        nest.useGlobalGuards(...guards);
        nest.useGlobalPipes(...pipes);
        nest.useGlobalInterceptors(...interceptors.map((run): any => ({ intercept: (c: any, n: any) => run(n, c) })));
        enhancers.configure?.(nest);
        if (filter) nest.useGlobalFilters({ catch: filter });
      },
    },
  );
  /** Publishes a message, and gives how its first attempt ended. */
  const send = async (payload: unknown = {}) => {
    await app.mqtt.publish('jobs', payload);
    const { outcome, error } = app.deliveries('jobs').at(-1)!;
    return { kind: outcome?.kind, reason: outcome?.reason, error: (error as Error | undefined)?.message };
  };
  return { app, logs, send };
}
