import { jest } from '@jest/globals';
import { Controller, Scope, UseGuards, UsePipes } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { MqttEvent } from 'nestjs-outcomes/mqtt';

export interface Parts {
  topic: string;
  handle: (...args: any[]) => unknown;
  classGuard: any;
  methodGuard: any;
  methodPipe: any;
}

/** A controller, and the options that its app needs. */
type Shape = (parts: Parts) => { controller: any; appOptions?: object };

function handlers({ topic, handle, methodGuard, methodPipe }: Parts) {
  class Handlers {
    @MqttEvent(topic, { backoff: () => '1h' })
    @UseGuards(methodGuard)
    @UsePipes(methodPipe)
    handle(@Payload() _payload: unknown, @Ctx() _delivery: unknown) {
      return handle(...arguments); // oxlint-disable-line prefer-rest-params
    }
  }
  return Handlers;
}

function asController(type: any, { classGuard }: Parts, options = {}) {
  Controller(options)(type);
  UseGuards(classGuard)(type);
  return type;
}

/** As tracers do it: each read of a method gives a new wrapper. */
function traced<T extends object>(instance: T): T {
  return new Proxy(instance, {
    get(target, key) {
      const value = Reflect.get(target, key);
      return key === 'handle' ? (...args: unknown[]) => (value as Parts['handle']).apply(target, args) : value;
    },
  });
}

function constructing(parts: Parts, construct: (instance: any) => unknown) {
  class Constructed extends handlers(parts) {
    constructor() {
      super();
      return (construct(this) ?? this) as this;
    }
  }
  return { controller: asController(Constructed, parts) };
}

export const SHAPES: Record<string, Shape> = {
  plain: (parts) => ({ controller: asController(handlers(parts), parts) }),
  inherited: (parts) => ({ controller: asController(class Child extends handlers(parts) {}, parts) }),
  mixin(parts) {
    // Copies `constructor` too, as the usual helper does.
    const Mixed = class {};
    Object.defineProperties(Mixed.prototype, Object.getOwnPropertyDescriptors(handlers(parts).prototype));
    return { controller: asController(Mixed, parts) };
  },
  proxied: (parts) => constructing(parts, traced),
  bound: (parts) => constructing(parts, (self) => void (self.handle = self.handle.bind(self))),
  spied: (parts) => constructing(parts, (self) => void jest.spyOn(self, 'handle')),
  'request-scoped': (parts) => ({ controller: asController(handlers(parts), parts, { scope: Scope.REQUEST }) }),
  instrumented(parts) {
    const controller = asController(handlers(parts), parts);
    const instanceDecorator = (instance: any) =>
      typeof instance !== 'object' || !instance || instance instanceof Map ? instance : traced(instance);
    return { controller, appOptions: { instrument: { instanceDecorator } } };
  },
};
