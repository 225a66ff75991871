import { AsyncLocalStorage } from 'node:async_hooks';
import * as common from '@nestjs/common';
import { APP_INTERCEPTOR, Reflector } from '@nestjs/core';
import { EventPattern, Payload } from '@nestjs/microservices';
import { IsInt } from 'class-validator';
import { DEAD_LETTER_HEADERS, HandlerOutcome, OutcomeInterceptor } from 'nestjs-outcomes';
import { map, Observable, of, retry } from 'rxjs';
import { z } from 'zod';
import { sleep, until } from '../support/wait.js';
import { type Contract, type Setup, uniqueName } from './harness.js';

const { ClassSerializerInterceptor, Controller, Scope, UseFilters, UseGuards, UseInterceptors, ValidationPipe } =
  common;
const { StandardSchemaValidationPipe } = common as any;

class Reading {
  @IsInt()
  meter!: number;
}

const wrapper = { intercept: (_: unknown, next: any) => next.handle().pipe(map((data) => ({ data }))) };
const swallow = { catch: async () => undefined };
const backoff = { initial: 20, jitter: 0 };
const retryOnce: Setup['handle'] = (_, { attempt }) => attempt === 1 && HandlerOutcome.retryAfter(10);

export function pipelineContract({ broker, start }: Contract) {
  describe.each(['standalone', 'hybrid'] as const)('in a %s app', (mode) => {
    it('keeps an outcome through a serializer and wrappers at every level', async () => {
      const t = await start({
        mode,
        pattern: (address, options) => EventPattern<string>(address, options),
        decorators: [UseInterceptors(wrapper)],
        providers: [{ provide: APP_INTERCEPTOR, useValue: wrapper }],
        configure: (app) => app.useGlobalInterceptors(wrapper, new ClassSerializerInterceptor(app.get(Reflector))),
        handle: retryOnce,
      });
      await t.send();
      expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
      expect([t.settled[0].outcome.delay, t.errors]).toEqual([10, []]);
    });

    it('makes a dead letter of what fails ValidationPipe, and handles the next message', async () => {
      const deadLetterTopic = uniqueName();
      const letters = await broker().watch(deadLetterTopic);
      const t = await start({
        mode,
        options: { deadLetterTopic },
        payload: { type: Reading },
        configure: (app) => app.useGlobalPipes(new ValidationPipe({ transform: true })),
      });
      for (const [index, meter] of [1, 'seven', 7].entries()) {
        await t.send({ meter });
        await t.outcomes(index + 1);
      }
      expect(await t.outcomes(3)).toEqual(['ack', 'deadLetter', 'ack']);
      expect((await until(() => letters[0])).headers[DEAD_LETTER_HEADERS.reason]).toMatch(/meter must be an integer/);
      expect(t.calls[1].payload).toBeInstanceOf(Reading);
    });
  });

  (StandardSchemaValidationPipe ? it : it.skip)('calls what fails a Standard Schema invalid', async () => {
    const t = await start({
      options: { onInvalid: () => HandlerOutcome.drop() },
      payload: { decorator: (Payload as any)({ schema: z.object({ meter: z.number() }) }) },
      configure: (app) => app.useGlobalPipes(new StandardSchemaValidationPipe()),
    });
    await t.send({ meter: 'seven' });
    expect(await t.outcomes(1)).toEqual(['drop']);
    expect(t.errors[0].message).toMatch(/not valid: .*meter/);
  });

  it('serves @EventPattern with a transport, and an OutcomeInterceptor added by hand', async () => {
    const t = await start({
      pattern: (address, options) => EventPattern<string>(address, broker().transport, options),
      configure: (app) => app.useGlobalInterceptors(new OutcomeInterceptor(), wrapper),
      handle: retryOnce,
    });
    await t.send();
    expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
  });

  it.each([
    ['', []],
    [', even where a filter swallows it', [UseFilters(swallow)]],
  ])("retries a guard's refusal%s", async (_, filters) => {
    const guard = { canActivate: (context: any) => context.getArgByIndex(1).attempt > 2 };
    const t = await start({ options: { backoff }, decorators: [UseGuards(guard), ...filters] });
    await t.send();
    expect(await t.outcomes(3)).toEqual(['retry', 'retry', 'ack']);
    expect(t.calls).toHaveLength(1);
  });

  it('retries when an outer interceptor fails after the handler has acked', async () => {
    let commits = 0;
    const commit = () => {
      if (++commits === 1) throw new Error('commit failed');
    };
    const transaction = { intercept: (_: unknown, next: any) => next.handle().pipe(map(commit)) };
    const t = await start({
      options: { backoff },
      decorators: [UseInterceptors(transaction)],
      handle: () => HandlerOutcome.ack(),
    });
    await t.send();
    expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
  });

  it('takes the last pass of an interceptor that retries, and the outcome of one that skips the handler', async () => {
    const again = {
      intercept: (context: any, next: any) =>
        context.getArgByIndex(0).skip ? of(HandlerOutcome.ack()) : next.handle().pipe(retry(1)),
    };
    const t = await start({
      decorators: [UseInterceptors(again)],
      handle: () => t.calls.length === 1 && Promise.reject(new Error('first pass')),
    });
    await t.send();
    await t.send({ skip: true });
    expect(await t.outcomes(2)).toEqual(['ack', 'ack']);
    expect(t.calls).toHaveLength(2);
  });

  it("takes a filter's outcome, and keeps the error when a filter returns nothing", async () => {
    const filter = { catch: (error: Error) => (error.message === '1' ? swallow.catch() : of(HandlerOutcome.drop())) };
    const t = await start({
      options: { backoff },
      decorators: [UseFilters(filter)],
      handle: (_, { attempt }) => Promise.reject(new Error(String(attempt))),
    });
    await t.send();
    expect(await t.outcomes(2)).toEqual(['retry', 'drop']);
  });

  it('makes a request-scoped controller for each delivery', async () => {
    const controllers = new Set();
    const t = await start({
      controller: Controller({ scope: Scope.REQUEST }),
      handle: (_, { attempt }, controller) => (controllers.add(controller), attempt < 3 && HandlerOutcome.retry()),
    });
    await t.send();
    expect(await t.outcomes(3)).toEqual(['retry', 'retry', 'ack']);
    expect(controllers.size).toBe(3);
  });

  it("keeps Nest's pipeline for a payload property", async () => {
    const t = await start({ payload: { decorator: Payload('meter') }, handle: retryOnce });
    await t.send({ meter: 7 });
    await t.outcomes(2);
    expect(t.calls.map(({ payload }) => payload)).toEqual([7, 7]);
  });

  it("never skips a guard that only a hybrid app's own microservice knows of", async () => {
    let guarded = 0;
    const t = await start({
      mode: 'hybrid',
      hybridOptions: { deferInitialization: true },
      configureMicroservice: (microservice) => microservice.useGlobalGuards({ canActivate: () => ++guarded > 0 }),
      handle: retryOnce,
    });
    await t.send();
    await t.outcomes(2);
    expect(guarded).toBe(2);
  });

  it("starts no message inside the previous one's AsyncLocalStorage scope", async () => {
    const storage = new AsyncLocalStorage();
    const inherited: unknown[] = [];
    const scoped = {
      intercept(context: any, next: any) {
        inherited.push(storage.getStore());
        return new Observable((out) => storage.run(context.getArgByIndex(0), () => next.handle().subscribe(out)));
      },
    };
    const t = await start({
      options: { concurrency: 1 },
      decorators: [UseInterceptors(scoped)],
      handle: () => sleep(50),
    });
    await Promise.all([t.send(1), t.send(2), t.send(3)]);
    await t.outcomes(3);
    expect(inherited).toEqual([undefined, undefined, undefined]);
  });
}
