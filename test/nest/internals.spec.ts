import { jest } from '@jest/globals';
import { RpcContextCreator } from '@nestjs/microservices/context/rpc-context-creator.js';
import { RpcProxy } from '@nestjs/microservices/context/rpc-proxy.js';
import { MqttServer } from 'nestjs-outcomes/mqtt';
import { EMPTY } from 'rxjs';
import { startEnhanced } from './support.js';

afterEach(() => void jest.restoreAllMocks());

const refusal = (text: RegExp) => ({ code: 'INCOMPATIBLE_LIBRARY', message: expect.stringMatching(text) });

describe('start-up fails on a Nest', () => {
  it("whose errors do not pass the exception handler's handle()", async () => {
    jest.spyOn(RpcProxy.prototype, 'handleError').mockReturnValue(EMPTY);
    await expect(startEnhanced(() => undefined)).rejects.toMatchObject(refusal(/guard's error cannot be seen/));
  });

  it('that has no createPipesFn', async () => {
    const prototype = RpcContextCreator.prototype as any;
    const { createPipesFn } = prototype;
    prototype.createPipesFn = undefined;
    const starting = startEnhanced(() => undefined).finally(() => (prototype.createPipesFn = createPipesFn));
    await expect(starting).rejects.toMatchObject(refusal(/'createPipesFn' is gone/));
  });

  it('that gives a handler in another way than through setupListeners', () => {
    const server = new MqttServer({ url: 'mqtt://127.0.0.1:1', clientId: 'svc' });
    expect(() => server.addHandler('a', async () => undefined, true)).toThrow(
      /one copy of that package, or use subscribe/,
    );
  });
});
