import { Controller, Injectable, Module } from '@nestjs/common';
import { Ctx, EventPattern, Payload, Transport } from '@nestjs/microservices';
import { MQTT, MqttEvent, MqttServer } from 'nestjs-outcomes/mqtt';
import { PubSubEvent } from 'nestjs-outcomes/pubsub';
import { mqtt, startLogged } from './support.js';

const Wrapped: MethodDecorator = (_, __, descriptor: PropertyDescriptor) => {
  const method = descriptor.value;
  descriptor.value = (...args: unknown[]) => method(...args);
};

/** The decorators are in the order in which they are written. */
function handlersWith(...decorators: MethodDecorator[]) {
  @Controller()
  class Handlers {
    handle() {}
  }
  const { prototype } = Handlers;
  const descriptor = Object.getOwnPropertyDescriptor(prototype, 'handle');
  Object.defineProperty(prototype, 'handle', Reflect.decorate(decorators, prototype, 'handle', descriptor));
  return Handlers;
}

describe('start-up fails for a typed decorator', () => {
  it.each([
    ['a class', (type: any) => type],
    ['a factory', (Type: any) => ({ provide: 'handlers', useFactory: () => new Type() })],
  ])('on a provider from %s', async (_, provider) => {
    await expect(startLogged({ providers: [provider(handlersWith(MqttEvent('a')))] })).rejects.toThrow(
      /Handlers.handle.*@MqttEvent is on a provider.*'controllers'/,
    );
  });

  it.each([
    ['under a wrapper', [Wrapped, MqttEvent('a')], /is lost.*Put it above/],
    ['over another', [MqttEvent('a'), MqttEvent('b')], /is stacked/],
    ["over the other broker's", [MqttEvent('a'), PubSubEvent('bbb')], /is stacked/],
    ['over one for another connection', [MqttEvent('a'), MqttEvent('a', { connection: 'edge' })], /is stacked/],
    ['over @EventPattern', [MqttEvent('a'), EventPattern<string>('b')], /is stacked/],
    ['under @EventPattern', [EventPattern<string>('b'), MqttEvent('a')], /is stacked/],
    ['over a wrapper that has hidden another', [MqttEvent('a'), Wrapped, MqttEvent('b')], /is stacked/],
  ])('%s', async (_, decorators, text) => {
    await expect(startLogged({ controllers: [handlersWith(...decorators)] })).rejects.toThrow(text);
  });

  it('on a method that a subclass overrides without it', async () => {
    @Controller()
    class Child extends handlersWith(MqttEvent('a')) {
      override handle() {}
    }
    await expect(startLogged({ controllers: [Child] })).rejects.toThrow(/Child.handle.*repeat it in the subclass/);
  });

  it('that a mixin has lost', async () => {
    @Controller()
    class Mixed {}
    const { prototype } = handlersWith(Wrapped, MqttEvent('a'));
    Object.defineProperties(Mixed.prototype, Object.getOwnPropertyDescriptors(prototype));
    await expect(startLogged({ controllers: [Mixed] })).rejects.toThrow(/Mixed.handle.*is lost/);
  });

  it('on a static method', async () => {
    @Controller()
    class Handlers {
      @MqttEvent('a')
      static handle() {}
    }
    await expect(startLogged({ controllers: [Handlers] })).rejects.toThrow(/Handlers.handle.*static/);
  });

  it('on a controller that two modules list', async () => {
    const Handlers = handlersWith(MqttEvent('a'));
    @Module({ controllers: [Handlers] })
    class Orders {}
    @Module({ controllers: [Handlers] })
    class Billing {}
    await expect(startLogged({ imports: [mqtt(), Orders, Billing] })).rejects.toThrow(
      /Handlers is in the controllers of both Orders and Billing/,
    );
  });
});

it('serves a decorator above a wrapper, one that a subclass repeats, and a controller that is a provider too', async () => {
  @Controller()
  class Child extends handlersWith(MqttEvent('parent')) {
    @MqttEvent('child')
    override handle() {}
  }
  const Both = handlersWith(MqttEvent('both'));
  Injectable()(Both);
  const controllers = [handlersWith(MqttEvent('wrapped'), Wrapped), Child, Both];
  const { app, logs } = await startLogged({ controllers, providers: [Both] });
  for (const topic of ['wrapped', 'child', 'both']) {
    await app.mqtt.publish(topic, 1);
    expect(app.deliveries(topic)).toMatchObject([{ outcome: { kind: 'ack' } }]);
  }
  expect(logs).toEqual([]);
});

it('serves an override under @EventPattern, a decorator that is applied twice, and a pattern that is rewritten', async () => {
  @Controller()
  class Child extends handlersWith(MqttEvent('parent')) {
    @EventPattern<string>('child', MQTT)
    override handle() {}
  }
  const Rewritten = handlersWith(MqttEvent('placeholder'));
  Reflect.defineMetadata('microservices:pattern', ['rewritten'], Reflect.get(Rewritten.prototype, 'handle'));
  const { app } = await startLogged({
    controllers: [Child, handlersWith(MqttEvent('twice'), MqttEvent('twice')), Rewritten],
  });
  expect(Object.keys(app.get(MqttServer).health().handlers)).toEqual(['child', 'twice', 'rewritten']);
});

it('warns of a parameter that will be undefined, and of a transport that the app does not have', async () => {
  @Controller()
  class Handlers {
    @MqttEvent('a')
    first(_dto: object, @Ctx() _delivery: object) {}
    @MqttEvent('b')
    second(_dto: object, _delivery: object) {}
    @MqttEvent('c')
    bare(_dto: object) {}
    @MqttEvent('d')
    defaulted(@Payload() _dto: object, _limit = 1) {}
    @EventPattern<string>('e', Transport.MQTT)
    old() {}
    @PubSubEvent('fff')
    elsewhere() {}
  }
  const { logs } = await startLogged({ controllers: [Handlers] });
  expect(logs).toEqual([
    expect.stringMatching(/Handlers.first.*parameter 1 .*undefined.*@Payload/),
    expect.stringMatching(/Handlers.second.*parameter 2 /),
    expect.stringMatching(/Handlers.old.*Transport.MQTT.*no such server/),
    expect.stringMatching(/Handlers.elsewhere.*does not import PubSubModule/),
  ]);
});
