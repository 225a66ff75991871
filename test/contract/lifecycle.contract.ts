import { Global, Inject, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { HandlerOutcome } from 'nestjs-outcomes';
import { sleep, until } from '../support/wait.js';
import { type Contract, uniqueName } from './harness.js';

export function lifecycleContract({ broker, start }: Contract) {
  /** A global module that injects from ours, which Nest would otherwise start after it and stop before it. */
  function witness(steps: string[]) {
    @Injectable()
    class Database {
      constructor(@Inject(broker().Publisher) readonly publisher: unknown) {}
      async onApplicationBootstrap() {
        await sleep(150);
        steps.push('bootstrapped');
      }
      onModuleDestroy() {
        steps.push('destroyed');
      }
    }
    @Global()
    @Module({ providers: [Database] })
    class DatabaseModule {}
    return DatabaseModule;
  }

  it.each(['standalone', 'hybrid'] as const)(
    'in a %s app, handles after every bootstrap hook and finishes before any provider is destroyed',
    async (mode) => {
      const first = await start();
      await first.app.close();
      await first.send('"backlog"');

      const steps: string[] = [];
      const handle = async () => {
        steps.push('started');
        await sleep(200);
        steps.push('finished');
      };
      const t = await start({ mode, imports: [witness(steps)], handle }, first.address);
      await until(() => steps.includes('started'), 20_000);
      await t.app.close();
      expect(steps).toEqual(['bootstrapped', 'started', 'finished', 'destroyed']);

      const last = await start({}, t.address);
      await last.send('"new"');
      await last.outcomes(1);
      expect(last.calls.map(({ payload }) => payload)).toEqual(['new']);
    },
  );

  it('gives back queued messages and one that outlasts shutdownTimeout, and waits for no delay', async () => {
    const t = await start({
      options: { concurrency: 1 },
      moduleOptions: { shutdownTimeout: 100 },
      handle: (id) => (id === 'held' ? HandlerOutcome.retryAfter('9m') : new Promise(() => undefined)),
    });
    await t.send('"held"');
    await t.outcomes(1);
    await Promise.all([t.send('"a"'), t.send('"b"')]);
    await until(() => t.server.health().handlers[t.address].queued === 1);
    await t.app.close();
    expect(t.calls[1].delivery.signal.aborted).toBe(true);
    expect(t.errors.map(({ code }) => code)).toContain('SHUTDOWN_TIMEOUT');

    const next = await start({}, t.address);
    await next.outcomes(2);
    await sleep(100);
    expect(next.calls.map(({ payload }): string => payload).sort()).toEqual(['a', 'b']);
  });

  it('tells its status and health', async () => {
    const statuses: string[] = [];
    const t = await start({
      configure: (app) => app.get(broker().Server).status.subscribe((status: string) => statuses.push(status)),
      handle: () => Promise.reject(new Error('boom')),
      options: { backoff: () => '5m' },
    });
    await t.send();
    await until(() => t.server.health().handlers[t.address].waiting);
    expect(t.server.health()).toEqual({
      status: 'up',
      handlers: {
        [t.address]: {
          status: 'up',
          connection: 'connected',
          running: 0,
          queued: 0,
          waiting: 1,
          storing: 0,
          lastDelivery: expect.any(Date),
          lastError: { at: expect.any(Date), message: 'boom' },
          problems: [],
        },
      },
    });
    expect(t.server.unwrap()).toBeInstanceOf(Object);
    await t.app.close();
    expect(t.server.health().status).toBe('down');
    expect(statuses).toEqual(['connecting', 'connected', 'disconnected']);
  });

  it('serves subscribe() before and after listen, on a server made without a module', async () => {
    const [before, after] = [uniqueName(), uniqueName()];
    const seen: string[] = [];
    const handle = (id: string, { attempt }: any) => (seen.push(id + attempt), attempt < 2 && HandlerOutcome.retry());
    const strategy = new (broker().Server)(broker().moduleOptions(before));
    await strategy.subscribe(before, handle, broker().handlerOptions(before));

    @Module({})
    class Empty {}
    const app = await NestFactory.createMicroservice(Empty, { strategy, logger: false });
    try {
      await app.listen();
      await strategy.subscribe(after, handle, broker().handlerOptions(after));
      await Promise.all([broker().send(before, '"a"'), broker().send(after, '"b"')]);
      await until(() => seen.length === 4);
      expect(seen.sort()).toEqual(['a1', 'a2', 'b1', 'b2']);
    } finally {
      await app.close();
    }
  });

  it('lets a provider publish while it is destroyed, and flushes that', async () => {
    const topic = uniqueName();
    const seen = await broker().watch(topic);
    const farewell = {
      provide: 'farewell',
      inject: [broker().Publisher],
      useFactory: (publisher: any) => ({ onModuleDestroy: () => void publisher.emit(topic, 'bye') }),
    };
    const t = await start({ providers: [farewell] });
    const publisher = t.app.get(broker().Publisher);
    await t.app.close();
    expect((await until(() => seen[0])).body.toString()).toBe('bye');
    await expect(publisher.publish(topic, 'late')).rejects.toMatchObject({ code: 'PUBLISHER_CLOSED' });
  });
}
