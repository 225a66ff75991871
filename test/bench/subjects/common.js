import 'reflect-metadata';
import { Controller, Logger, Module, UseInterceptors, UsePipes, ValidationPipe } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, Payload } from '@nestjs/microservices';

Logger.overrideLogger(['error', 'warn']);

export const job = JSON.parse(process.argv[2]);

class Reading {}
if (job.pipe) {
  const { IsNumber, IsString } = await import('class-validator');
  for (const [field, rule] of Object.entries({ kind: IsString, meter: IsString, kwh: IsNumber }))
    rule()(Reading.prototype, field);
}

/** Returns a function to call for each message. After the warm-up it measures `count` of them, reports, and exits. */
export function meter({ warmUp, count } = job) {
  let seen = 0;
  let cpu;
  let startedAt;
  return () => {
    if (++seen === warmUp) [cpu, startedAt] = [process.cpuUsage(), performance.now()];
    if (seen !== warmUp + count) return;
    const { user, system } = process.cpuUsage(cpu);
    report({
      cpu: (user + system) / count,
      system: system / count,
      rate: count / ((performance.now() - startedAt) / 1000),
      memory: process.resourceUsage().maxRSS / 1024,
    });
  };
}

export function memoryInUse() {
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

export function report(result) {
  process.send({ result }, () => process.exit(0));
}

export function ready() {
  process.send({ ready: true });
}

/** A handler's whole work: it looks at the payload, so that no subject can skip decoding. */
export function consumer() {
  const tick = meter();
  return (payload) => {
    if (payload.kind !== 'reading') throw new Error('The payload did not arrive decoded.');
    tick();
  };
}

/** A module with one `async` `@EventPattern` handler for each pattern. */
export function appModule(patterns, handle, imports = []) {
  class Handlers {}
  patterns.forEach((pattern, index) => {
    const key = `handle${index}`;
    Handlers.prototype[key] = async (payload, context) => handle(payload, context);
    const descriptor = Object.getOwnPropertyDescriptor(Handlers.prototype, key);
    Payload()(Handlers.prototype, key, 0);
    Ctx()(Handlers.prototype, key, 1);
    EventPattern(pattern)(Handlers.prototype, key, descriptor);
    if (job.pipe) {
      Reflect.defineMetadata('design:paramtypes', [Reading, Object], Handlers.prototype, key);
      UsePipes(new ValidationPipe())(Handlers.prototype, key, descriptor);
    }
    if (job.interceptor)
      UseInterceptors({ intercept: (_, next) => next.handle() })(Handlers.prototype, key, descriptor);
  });
  Controller()(Handlers);
  class App {}
  Module({ imports, controllers: [Handlers] })(App);
  return App;
}

export async function listen(module, options) {
  const app = await NestFactory.createMicroservice(module, options);
  await app.listen();
  return app;
}

export const strategyOf = (Server) => ({ inject: [Server], useFactory: (strategy) => ({ strategy }) });

/** Keeps `job.inFlight` publishes unconfirmed. `send` calls back when its message is confirmed. */
export function publishAll(send) {
  const tick = meter();
  let sent = 0;
  const next = () => {
    if (sent++ < job.warmUp + job.count) send(job.payload, confirmed);
  };
  const confirmed = (error) => {
    if (error) throw error;
    tick();
    next();
  };
  for (let index = 0; index < job.inFlight; index++) next();
}

export const throughEmit = (emit) => (payload, done) => emit(payload).subscribe({ error: done, complete: done });
