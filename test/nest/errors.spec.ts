import { BadRequestException, HttpException, UnauthorizedException, ValidationPipe } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { Type } from 'class-transformer';
import { IsInt, ValidateNested } from 'class-validator';
import { HandlerOutcome } from 'nestjs-outcomes';
import { catchError, of, throwError } from 'rxjs';
import { z } from 'zod';
import { startEnhanced } from './support.js';

class Meter {
  @IsInt()
  serial!: number;
}

class Reading {
  @ValidateNested()
  @Type(() => Meter)
  meter!: Meter;
}

const BAD = { meter: { serial: 'top-secret' } };
const zodError = z.object({ meter: z.object({ serial: z.number() }) }).safeParse(BAD).error!;
const throwing = (error: unknown) => ({ transform: () => Promise.reject(error) });
const validating = (options: object) => new ValidationPipe(options);

/** As a second copy of @nestjs/common has it. */
const ForeignBadRequest = class BadRequestException extends Error {
  getStatus = () => 400;
  getResponse = () => ({ message: ['meter.serial is wrong'] });
};

describe('an invalid message', () => {
  it.each([
    ['ValidationPipe', validating({})],
    ['status 422', validating({ errorHttpStatusCode: 422 })],
    ['errors by field', validating({ errorFormat: 'grouped' })],
    ['an RpcException of errors', validating({ exceptionFactory: (errors: any) => new RpcException(errors) })],
    ['an RpcException with errors', validating({ exceptionFactory: (errors: any) => new RpcException({ errors }) })],
    [
      'a BadRequestException of errors',
      validating({ exceptionFactory: (errors: any) => new BadRequestException(errors) }),
    ],
    ['a bare ZodError', throwing(zodError)],
    ['an RpcException of errors by field', throwing(new RpcException({ fieldErrors: { 'meter.serial': ['wrong'] } }))],
    ['an RpcException of a ZodError', throwing(new RpcException(zodError))],
    ['an RpcException of an HttpException', throwing(new RpcException(new HttpException('meter.serial is odd', 422)))],
    [
      'a BadRequestException with issues',
      throwing(new BadRequestException({ message: 'No', errors: zodError.issues })),
    ],
    ['another copy of Nest', throwing(new ForeignBadRequest())],
  ])('is one dead letter that names the field and not the value, under %s', async (_, pipe) => {
    const { app, send, logs } = await startEnhanced(() => undefined, { pipes: [pipe], type: Reading });
    expect(await send(BAD)).toMatchObject({ kind: 'deadLetter', reason: expect.stringContaining('meter.serial') });
    expect(app.deadLetters()).toHaveLength(1);
    expect(logs.join()).not.toContain('top-secret');
  });

  it('stays invalid under an interceptor that translates errors', async () => {
    const translating = (next: any) => next.handle().pipe(catchError(() => throwError(() => new RpcException('no'))));
    const pipes = [validating({ errorHttpStatusCode: 422 })];
    const { send } = await startEnhanced(() => undefined, { pipes, type: Reading, interceptors: [translating] });
    expect(await send(BAD)).toMatchObject({ kind: 'deadLetter' });
  });

  it.each([
    [
      'an interceptor makes of an outage',
      {
        interceptors: [
          (next: any) => next.handle().pipe(catchError(() => throwError(() => new BadRequestException()))),
        ],
      },
      'down',
    ],
    [
      'a guard for HTTP throws',
      { guards: [{ canActivate: () => Promise.reject(new BadRequestException('no header')) }] },
      'no header',
    ],
  ])('is not the 400 that %s', async (_, enhancers, error) => {
    const { send } = await startEnhanced(() => Promise.reject(new Error('down')), enhancers);
    expect(await send()).toMatchObject({ kind: 'retry', error });
  });

  it("has only the message of a handler's BadRequestException as its reason", async () => {
    const { send } = await startEnhanced((errors) =>
      Promise.reject(new BadRequestException({ message: 'bad cards', errors })),
    );
    expect(await send({ cards: ['4111'] })).toMatchObject({ reason: 'the payload is not valid: bad cards' });
  });

  it.each([
    new RpcException({ statusCode: 503, message: ['lookup failed'] }),
    Object.assign(new Error('query failed'), { errors: [{ message: 'timeout', path: ['meter'] }] }),
    new Error('lookup failed'),
    new RpcException('lookup failed'),
    new HttpException('busy', 503),
  ])('is not what a pipe means by %p', async (error) => {
    const { send } = await startEnhanced(() => undefined, { pipes: [throwing(error)] });
    expect(await send()).toMatchObject({ kind: 'retry', error: error.message });
  });

  it.each([
    [new BadRequestException('no such meter'), 'deadLetter'],
    [new (class Subclass extends ForeignBadRequest {})(), 'deadLetter'],
    [new HttpException('the bank said no', 400), 'retry'],
    [new HttpException('the bank said no', 422), 'retry'],
    [new RpcException(zodError), 'retry'],
  ])('from a handler: %p gives %s', async (error, kind) => {
    const { send } = await startEnhanced(() => Promise.reject(error));
    expect(await send()).toMatchObject({ kind });
  });
});

it.each([
  ['an uncalled outcome', () => HandlerOutcome.retry, /function was returned.*retry\(\)/],
  ['an error', async () => new Error('down'), /error was returned, not thrown: down/],
  ['an array with an outcome', () => [undefined, HandlerOutcome.retry()], /array of outcomes/],
  ['an array of promises', () => [Promise.resolve()], /array of promises/],
  ['a copy of an outcome', () => JSON.parse(JSON.stringify(HandlerOutcome.retryAfter('1s'))), /copy of an outcome/],
  ['an error in an Observable', () => of(new Error('down')), /error was returned/],
  ["retryAfter('120')", () => HandlerOutcome.retryAfter('120'), /no unit.*'120s'/],
])('takes %s for a mistake', async (_, handle, text) => {
  const { send } = await startEnhanced(handle);
  expect(await send()).toMatchObject({ kind: 'retry', error: expect.stringMatching(text) });
});

describe('the log', () => {
  it("has a guard's own error, once", async () => {
    const guard = { canActivate: () => Promise.reject(new UnauthorizedException('no bearer token')) };
    const { send, logs } = await startEnhanced(() => undefined, { guards: [guard] });
    await send();
    expect(logs).toEqual([expect.stringMatching(/^Handler 'jobs': .*failed on attempt 1.*no bearer token$/)]);
  });

  it.each([HandlerOutcome.retryAfter('1m'), new RpcException(HandlerOutcome.retryAfter('1m'))])(
    'has nothing for a thrown outcome (%#)',
    async (thrown) => {
      const { send, logs } = await startEnhanced(() => Promise.reject(thrown));
      expect(await send()).toMatchObject({ kind: 'retry' });
      expect(logs).toEqual([]);
    },
  );

  it('counts a burst of failures when it has ended, and what is left at shutdown', async () => {
    const ids: string[] = [];
    const { app, logs } = await startEnhanced((_, { id }) => (ids.push(id), Promise.reject(new Error('down'))), {
      pipes: [{ transform: (value: unknown) => value }],
      options: { backoff: () => '1h' },
    });
    const fail = (count: number) => Promise.all(Array.from({ length: count }, () => app.mqtt.publish('jobs', 1)));
    const line = (index: number) =>
      `Handler 'jobs': message ${ids[index]} failed on attempt 1, and is retried in 1h: down`;
    await fail(300);
    await app.advance('10s');
    await fail(3);
    await app.close();
    expect(logs).toEqual([
      line(0),
      `${line(299)} (and 298 more like it since the last such line)`,
      `${line(302)} (and 2 more like it since the last such line)`,
    ]);
  });
});
