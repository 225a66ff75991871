import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { ApplicationConfig } from '@nestjs/core';
import { RpcException } from '@nestjs/microservices';
import { HandlerOutcome, InvalidMessageError } from 'nestjs-outcomes';
import { MqttServer } from 'nestjs-outcomes/mqtt';
import {
  catchError,
  concat,
  EMPTY,
  finalize,
  firstValueFrom,
  from,
  interval,
  lastValueFrom,
  map,
  NEVER,
  of,
  retry,
  throwError,
  timeout,
  toArray,
} from 'rxjs';
import { sleep, until } from '../support/wait.js';
import { startEnhanced } from './support.js';

const timing = (next: any) => next.handle().pipe(timeout(20));
const swallowing = (next: any) => next.handle().pipe(catchError(() => EMPTY));
const failingCommit = (next: any) =>
  concat(
    next.handle(),
    throwError(() => new Error('commit failed')),
  );
const failing = () => Promise.reject(new Error('handler failed'));

describe('a timeout interceptor', () => {
  it('aborts the signal, and leaves the slot taken until the handler ends', async () => {
    const events: string[] = [];
    const { app } = await startEnhanced(
      async (n, { signal }) => {
        events.push(`start ${n}`);
        await sleep(100);
        events.push(`end ${n}, ${signal.reason.name}`);
      },
      { interceptors: [timing], options: { concurrency: 1 } },
    );
    await Promise.all([1, 2].map((n) => app.mqtt.publish('jobs', n)));
    expect(events).toEqual(['start 1', 'end 1, TimeoutError', 'start 2', 'end 2, TimeoutError']);
  });

  it('leaves shutdown waiting for the handler', async () => {
    let [signal, hasEnded] = [undefined as AbortSignal | undefined, false];
    const { app } = await startEnhanced(
      (_, delivery) => (({ signal } = delivery), sleep(200).then(() => (hasEnded = true))),
      {
        interceptors: [timing],
      },
    );
    await app.mqtt.publish('jobs', 1, { wait: false });
    await until(() => signal?.aborted);
    await app.get(MqttServer).close();
    expect(hasEnded).toBe(true);
  });

  it('keeps a call that a queue still holds from reaching the handler', async () => {
    let [calls, release] = [0, () => {}];
    const turn = new Promise<void>((resolve) => (release = resolve));
    const queueing = (next: any) => from(turn.then(() => lastValueFrom(next.handle())).catch(() => undefined));
    const { send } = await startEnhanced(() => calls++, { interceptors: [timing, queueing] });
    expect(await send()).toMatchObject({ kind: 'retry', error: 'Timeout has occurred' });
    release();
    await sleep(20);
    expect(calls).toBe(0);
  });

  it('that retries waits for the call that it has aborted, and gives the next a new signal', async () => {
    const events: string[] = [];
    const retrying = (next: any) => next.handle().pipe(timeout(200), retry(5));
    const handle = async (_: unknown, { signal }: any) => {
      if (events.push(`start, aborted: ${signal.aborted}`) > 1) return;
      await once(signal, 'abort');
      await sleep(250);
      events.push('end');
    };
    const { send } = await startEnhanced(handle, { interceptors: [retrying] });
    expect(await send()).toMatchObject({ kind: 'ack' });
    expect(events).toEqual(['start, aborted: false', 'end', 'start, aborted: false']);
  });

  it.each([
    [HandlerOutcome.drop(), failing, { kind: 'retry', error: 'handler failed' }],
    [new Error('aborted'), () => undefined, { kind: 'ack' }],
  ])('that retries takes the last call, though the one before throws %j late', async (late, last, end) => {
    const transaction = (next: any) => from(lastValueFrom(next.handle()));
    const retrying = (next: any) => next.handle().pipe(timeout(200), retry(1));
    for (const form of [(work: Promise<unknown>) => work, (work: Promise<unknown>) => from(work)]) {
      let calls = 0;
      const work = async (signal: AbortSignal) =>
        ++calls > 1 ? last() : once(signal, 'abort').then(() => Promise.reject(late));
      const { send } = await startEnhanced((_, { signal }) => form(work(signal)), {
        interceptors: [retrying, transaction],
      });
      expect(await send()).toMatchObject(end);
    }
  });

  it('aborts the signal before an interceptor around it has finished', async () => {
    let handlerEnded: Promise<unknown>;
    const rollingBack = (next: any) => next.handle().pipe(catchError(() => handlerEnded));
    const { send } = await startEnhanced((_, { signal }) => (handlerEnded = once(signal, 'abort')), {
      interceptors: [rollingBack, timing],
    });
    expect(await send()).toMatchObject({ kind: 'retry', error: 'Timeout has occurred' });
  });

  it("unsubscribes from a handler's Observable", async () => {
    const events: unknown[] = [];
    const { send } = await startEnhanced(
      (_, { signal }) => (events.push(signal), NEVER.pipe(finalize(() => events.push('ended')))),
      {
        interceptors: [timing],
      },
    );
    expect(await send()).toMatchObject({ kind: 'retry' });
    expect(events).toEqual([expect.objectContaining({ aborted: true }), 'ended']);
  });

  it.each([
    ['an outcome', HandlerOutcome.drop(), { kind: 'drop' }],
    ['another value', null, { kind: 'retry', error: expect.stringMatching(/stopped waiting.*must emit one/) }],
  ])('that falls back on %s', async (_, fallback, end) => {
    const falling = (next: any) => next.handle().pipe(timeout({ first: 20, with: () => of(fallback) }));
    // As a handler that checks its signal does, it returns with its work undone.
    const { send } = await startEnhanced(() => sleep(60), { interceptors: [falling] });
    expect(await send()).toMatchObject(end);
  });
});

describe('an interceptor', () => {
  it.each([
    ["the handler's error", failing, [swallowing], 'handler failed'],
    ['a failed commit', () => HandlerOutcome.ack(), [swallowing, failingCommit], 'commit failed'],
  ])('makes no ack by swallowing %s', async (_, handle, interceptors, error) => {
    const { send } = await startEnhanced(handle, { interceptors });
    expect(await send()).toMatchObject({ kind: 'retry', error });
  });

  it('gives an outcome through a wrapper further out', async () => {
    const wrapping = (next: any) => next.handle().pipe(map((data) => ({ data })));
    const deciding = (next: any) => next.handle().pipe(map(() => HandlerOutcome.deadLetter('decided')));
    const { send } = await startEnhanced(() => undefined, { interceptors: [wrapping, deciding] });
    expect(await send()).toMatchObject({ kind: 'deadLetter', reason: 'decided' });
  });

  it.each([
    ['a thrown outcome', HandlerOutcome.drop(), { kind: 'drop' }],
    ['the cause', new Error('down'), { kind: 'retry', error: 'down' }],
  ])('that translates errors does not hide %s', async (_, thrown, end) => {
    const translating = (next: any) => next.handle().pipe(catchError(() => throwError(() => new Error('Bad Gateway'))));
    const { send } = await startEnhanced(() => Promise.reject(thrown), {
      interceptors: [translating],
      filter: (error) => of(error),
    });
    expect(await send()).toMatchObject(end);
  });

  it('that acks first can still call the handler afterwards', async () => {
    let calls = 0;
    const background = (next: any) => (setImmediate(() => next.handle().subscribe()), of(HandlerOutcome.ack()));
    const { send } = await startEnhanced(() => calls++, { interceptors: [background] });
    expect(await send()).toMatchObject({ kind: 'ack' });
    expect(await until(() => calls)).toBe(1);
  });

  it.each([HandlerOutcome.ack(), HandlerOutcome.retryAfter('1h'), HandlerOutcome.deadLetter('no')])(
    'that copies or collects values leaves %j as it is',
    async (outcome) => {
      for (const step of [map((value: object) => ({ ...value })), toArray()]) {
        const { app, send } = await startEnhanced(() => outcome, {
          interceptors: [(next) => next.handle().pipe(step)],
        });
        expect(await send()).toMatchObject({ error: undefined });
        expect(app.deliveries('jobs')[0].outcome).toEqual(outcome);
      }
    },
  );

  it('makes no ack by emitting its own error as a value', async () => {
    const careless = (next: any) => failingCommit(next).pipe(catchError((error) => of(error)));
    const { send } = await startEnhanced(() => undefined, { interceptors: [careless] });
    expect(await send()).toMatchObject({ kind: 'retry', error: expect.stringContaining('commit failed') });
  });

  it('can declare a message invalid', async () => {
    const judging = (next: any) =>
      next.handle().pipe(catchError(() => throwError(() => new InvalidMessageError('no such user'))));
    const { send } = await startEnhanced(failing, { interceptors: [judging] });
    expect(await send()).toMatchObject({ kind: 'deadLetter', reason: 'no such user' });
  });

  it('can retry a failed commit', async () => {
    let commits = 0;
    const flaky = (next: any) => (++commits === 1 ? failingCommit(next) : next.handle());
    const { send } = await startEnhanced(() => undefined, {
      interceptors: [(next) => next.handle().pipe(retry(1)), flaky],
    });
    expect(await send()).toMatchObject({ kind: 'ack' });
  });

  it.each([
    ['that has one value', () => from(Promise.resolve(1)), 'ack'],
    ['that has more to do', () => interval(1), 'retry'],
  ])('that takes the first value of an Observable %s', async (_, handle, kind) => {
    const { send } = await startEnhanced(handle, { interceptors: [(next) => firstValueFrom(next.handle()).then(of)] });
    expect(await send()).toMatchObject({ kind });
  });

  it('sees a returned outcome as a value, and a thrown one or a mistake as an error, so a transaction can roll back', async () => {
    const ends: string[] = [];
    const transaction = (next: any) => {
      const result = lastValueFrom(next.handle());
      result.then(
        () => ends.push('commit'),
        () => ends.push('rollback'),
      );
      return from(result);
    };
    const later = HandlerOutcome.retryAfter('1m');
    const results = [() => later, () => Promise.reject(later), () => HandlerOutcome.retry];
    const { send } = await startEnhanced((index) => results[index](), { interceptors: [transaction] });
    for (const index of results.keys()) expect(await send(index)).toMatchObject({ kind: 'retry' });
    expect(ends).toEqual(['commit', 'rollback', 'rollback']);
  });
});

it.each([
  ['a bare outcome', () => HandlerOutcome.drop(), 'drop'],
  ['a promise of an Observable', async () => of(HandlerOutcome.drop()), 'drop'],
  ['a thrown outcome', () => throwError(() => new RpcException(HandlerOutcome.drop())), 'drop'],
  ['an InvalidMessageError', () => throwError(() => new InvalidMessageError('handler failed')), 'deadLetter'],
  ['nothing at all', () => EMPTY, 'retry'],
  ['its own crash', (error: any) => error.response.status(500), 'retry'],
])('takes from a filter %s', async (_, filter, kind) => {
  for (const interceptors of [[], [(next: any) => next.handle()]]) {
    const { send } = await startEnhanced(failing, { filter, interceptors });
    expect(await send()).toMatchObject({ kind, error: kind === 'drop' ? undefined : 'handler failed' });
  }
});

it("lets no message inherit what another's guard has entered", async () => {
  const storage = new AsyncLocalStorage();
  const inherited: unknown[] = [];
  const guard = {
    canActivate(context: any) {
      inherited.push(storage.getStore());
      storage.enterWith(context.getArgByIndex(0));
      return true;
    },
  };
  const { app } = await startEnhanced(() => sleep(5), { guards: [guard], options: { concurrency: 2 } });
  await Promise.all([1, 2, 3, 4].map((n) => app.mqtt.publish('jobs', n)));
  expect(inherited).toEqual([undefined, undefined, undefined, undefined]);
});

('registerPreRequestHook' in ApplicationConfig.prototype ? it : it.skip)(
  'makes no ack of a failed commit that a pre-request hook swallows',
  async () => {
    const hook = (_: unknown, next: any) => next().pipe(catchError(() => EMPTY));
    const configure = (nest: any) => nest.registerPreRequestHook(hook);
    const { send } = await startEnhanced(() => undefined, { interceptors: [failingCommit], configure });
    expect(await send()).toMatchObject({ kind: 'retry', error: 'commit failed' });
  },
);

describe('processing hooks', () => {
  it('count as part of the pipeline', async () => {
    const { app, send } = await startEnhanced(() => undefined);
    app.get(MqttServer).setOnProcessingStartHook((async (_: unknown, __: unknown, done: () => Promise<void>) => {
      await done();
      throw new Error('commit failed');
    }) as never);
    expect(await send()).toMatchObject({ kind: 'retry', error: 'commit failed' });
  });
});
