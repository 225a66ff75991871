import { BadRequestException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { DEAD_LETTER_HEADERS, HandlerOutcome } from 'nestjs-outcomes';
import { EMPTY, concat, of, throwError, timer, map } from 'rxjs';
import { sleep, until } from '../support/wait.js';
import { type Contract, type Setup, uniqueName } from './harness.js';

export function outcomesContract({ broker, start: startAnyWay }: Contract, intercepted: boolean) {
  const start = (setup: Setup, address?: string) => startAnyWay({ intercepted, ...setup }, address);
  const once =
    (first: () => unknown): Setup['handle'] =>
    (_, { attempt }) =>
      attempt === 1 ? first() : undefined;
  const backoff = { initial: 60, jitter: 0 };

  it('acks for ack(), drop(), no value, another value and an empty Observable, for good', async () => {
    const results = [HandlerOutcome.ack(), HandlerOutcome.drop('stale'), undefined, { kind: 'retry', job: 7 }, EMPTY];
    const t = await start({ handle: (index) => results[index] });
    for (const index of results.keys()) await t.send(index);
    expect((await t.outcomes(5)).sort()).toEqual(['ack', 'ack', 'ack', 'ack', 'drop']);
    expect(t.logs).toEqual([expect.stringMatching(new RegExp(`${t.address}.*stale`))]);

    await t.app.close();
    const next = await start({}, t.address);
    await next.send('"last"');
    await next.outcomes(1);
    await sleep(100);
    expect(next.calls.map(({ payload }) => payload)).toEqual(['last']);
  });

  it('brings a message back after retryAfter, whole and not before', async () => {
    const t = await start({ handle: once(async () => HandlerOutcome.retryAfter('300ms')) });
    await t.send({ n: 1 }, { colour: 'red' });
    expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
    const [first, second] = t.calls;
    expect(second.at - first.at).toBeGreaterThanOrEqual(300);
    expect(second).toMatchObject({ payload: { n: 1 }, delivery: { attempt: 2, headers: { colour: 'red' } } });
    expect(second.delivery.body).toEqual(first.delivery.body);
  });

  it('gives a waiting retry no slot', async () => {
    const t = await start({ options: { concurrency: 1 }, handle: (wait) => wait && HandlerOutcome.retryAfter('10m') });
    await t.send(true);
    await t.outcomes(1);
    await t.send(false);
    expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
    await until(() => t.server.health().handlers[t.address].waiting === 1);
  });

  it('retries at once for retry(), and brakes after three in a row', async () => {
    const t = await start({ options: { backoff }, handle: (_, { attempt }) => attempt < 6 && HandlerOutcome.retry() });
    await t.send();
    await t.outcomes(6);
    expect(t.settled.map(({ outcome }) => outcome.delay)).toEqual([0, 0, 0, 60, 120, undefined]);
  });

  const boom = new TypeError('boom');
  it.each([
    [
      'a throw',
      () => {
        throw boom;
      },
    ],
    ['a rejection', () => Promise.reject(boom)],
    [
      'an Observable that fails after an ack',
      () =>
        concat(
          of(HandlerOutcome.ack()),
          throwError(() => boom),
        ),
    ],
  ])('retries %s after the backoff, and reports the original error', async (_, fail) => {
    const t = await start({ options: { backoff }, handle: once(fail) });
    await t.send();
    expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
    expect(t.calls[1].at - t.calls[0].at).toBeGreaterThanOrEqual(60);
    expect(t.settled[0].error).toBe(boom);
    expect(t.errors).toMatchObject([{ code: 'HANDLER_FAILED', handler: t.address, cause: boom }]);
  });

  it('retries a rejection with no reason', async () => {
    const t = await start({ options: { backoff }, handle: once(() => Promise.reject()) });
    await t.send();
    expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
  });

  const later = HandlerOutcome.retryAfter(7);
  it.each([
    ['an Observable', () => timer(5).pipe(map(() => later))],
    ['a promise of an Observable', async () => of('noise', later, 'noise')],
    ['a throw', () => Promise.reject(later)],
    ['an RpcException', () => Promise.reject(new RpcException(later))],
  ])('takes an outcome from %s', async (_, give) => {
    const t = await start({ handle: once(give) });
    await t.send();
    await t.outcomes(2);
    expect(t.settled[0].outcome).toEqual(later);
  });

  it('publishes a dead letter with its bytes, headers and a safe reason', async () => {
    const deadLetterTopic = uniqueName();
    const letters = await broker().watch(deadLetterTopic);
    const reason = `no such\naccount ${'é'.repeat(70_000)}`;
    const t = await start({ options: { deadLetterTopic }, handle: () => HandlerOutcome.deadLetter(reason) });
    const events: unknown[] = [];
    t.server.on('deadLetter', (event: unknown) => events.push(event));
    await t.send('{ "n": 1 }', { colour: 'red' });

    const { body, headers } = await until(() => letters[0]);
    expect(body.toString()).toBe('{ "n": 1 }');
    expect(headers).toMatchObject({
      colour: 'red',
      [DEAD_LETTER_HEADERS.reason]: expect.stringMatching(/^no such\\u\{a\}account é+\.\.\.$/),
      [DEAD_LETTER_HEADERS.source]: expect.stringContaining(t.address),
      [DEAD_LETTER_HEADERS.attempts]: '1',
      [DEAD_LETTER_HEADERS.time]: expect.stringMatching(/^\d{4}-.*Z$/),
    });
    expect(await until(() => events[0])).toMatchObject({
      handler: t.address,
      reason: headers[DEAD_LETTER_HEADERS.reason],
    });
    expect(t.calls).toHaveLength(1);
  });

  it('makes a dead letter at once of a retry at maxAttempts', async () => {
    const deadLetterTopic = uniqueName();
    const letters = await broker().watch(deadLetterTopic);
    const t = await start({
      options: { deadLetterTopic, maxAttempts: 3 },
      handle: (_, { attempt }) => HandlerOutcome.retryAfter(attempt < 3 ? 10 : '30m'),
    });
    await t.send();
    expect((await until(() => letters[0])).headers[DEAD_LETTER_HEADERS.attempts]).toBe('3');
    expect(await t.outcomes(3)).toEqual(['retry', 'retry', 'deadLetter']);
  });

  it('lets onError and onInvalid choose, and falls back when they fail', async () => {
    const t = await start({
      options: {
        backoff,
        onError: async (error: Error) =>
          error === boom ? HandlerOutcome.drop('known') : Promise.reject(new Error('x')),
        onInvalid: (error: Error) => HandlerOutcome.drop(error.message),
      },
      handle(kind, { attempt }) {
        if (attempt === 1)
          throw { known: boom, bad: new BadRequestException('bad'), other: new Error() }[kind as 'bad'];
      },
    });
    for (const [index, kind] of ['known', 'bad', 'other'].entries()) {
      await t.send(`"${kind}"`);
      await t.outcomes(index + 1);
    }
    await t.outcomes(4);
    expect(t.settled.map(({ outcome }) => outcome)).toEqual([
      HandlerOutcome.drop('known'),
      HandlerOutcome.drop('bad'),
      HandlerOutcome.retryAfter(60),
      HandlerOutcome.ack(),
    ]);
    expect(t.errors.map(({ code }) => code)).toContain('CALLBACK_FAILED');
  });

  it('aborts a handler at its timeout, and retries only once it has ended', async () => {
    let endedAt = 0;
    const t = await start({
      options: { timeout: 50, backoff },
      async handle(_, { attempt, signal }) {
        if (attempt > 1) return;
        await until(() => signal.aborted);
        await sleep(250);
        endedAt = Date.now();
        return HandlerOutcome.ack();
      },
    });
    await t.send();
    expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
    expect(t.calls[0].delivery.signal.reason).toMatchObject({ name: 'HandlerTimeoutError' });
    expect(t.calls[1].at).toBeGreaterThanOrEqual(endedAt + 60);
  });

  it("runs inside Nest's processing hooks", async () => {
    const steps: unknown[] = [];
    const t = await start({ handle: once(async () => (steps.push('handler'), later)) });
    t.server.setOnProcessingStartHook((id: symbol, _: unknown, done: () => unknown) => (steps.push(id), done()));
    t.server.setOnProcessingEndHook((_: symbol, { attempt }: any) => steps.push(attempt));
    await t.send();
    expect(await t.outcomes(2)).toEqual(['retry', 'ack']);
    expect(steps).toEqual([broker().transport, 'handler', 1, broker().transport, 2]);
  });
}
