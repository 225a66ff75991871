import { Controller, Injectable } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import type { Delivery } from 'nestjs-outcomes';
import { MqttEvent, MqttModule } from 'nestjs-outcomes/mqtt';
import { PubSubEvent, PubSubModule } from 'nestjs-outcomes/pubsub';
import { TestApp, type TestAppOptions } from 'nestjs-outcomes/testing';

export type Kind = 'mqtt' | 'pubsub';

@Injectable()
export class Counter {
  count = 0;
}

export const silent = { log() {}, warn() {}, error() {} };

const apps: TestApp[] = [];
afterEach(() => Promise.all(apps.splice(0).map((app) => app.close())));

export async function track(starting: Promise<TestApp>) {
  const app = await starting;
  apps.push(app);
  return app;
}

/** An app with the handler 'jobs' on the topic 'jobs'. Nothing listens at its addresses. */
export function startJobs(
  kind: Kind,
  handle: (payload: any, delivery: Delivery) => unknown,
  { handler = {}, module = {}, ...options }: { handler?: object; module?: object } & TestAppOptions = {},
) {
  @Controller()
  class Jobs {
    @((kind === 'mqtt' ? MqttEvent : PubSubEvent)('jobs', handler))
    job(@Payload() payload: unknown, @Ctx() delivery: any) {
      return handle(payload, delivery);
    }
  }
  // A function is asked again at each start.
  const own = typeof module === 'function' ? module : () => module;
  const transport =
    kind === 'mqtt'
      ? MqttModule.forRootAsync({ useFactory: () => ({ url: 'mqtts://127.0.0.1:3', clientId: 'svc', ...own() }) })
      : PubSubModule.forRootAsync({
          useFactory: () => ({ projectId: 'production', apiEndpoint: '127.0.0.1:3', ...own() }),
        });
  const builder = Test.createTestingModule({ imports: [transport], controllers: [Jobs], providers: [Counter] });
  const resources = { subscriptions: { jobs: { topic: 'jobs' } }, topics: ['done', 'dead'] };
  return track(TestApp.start(builder.setLogger(silent), { ...resources, ...options }));
}
