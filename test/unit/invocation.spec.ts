import { BadRequestException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import fc from 'fast-check';
import { HandlerOutcome, InvalidMessageError } from 'nestjs-outcomes';
import { buildDelivery } from 'nestjs-outcomes/testing';
import * as rx from 'rxjs';
import { CODECS } from '../../lib/core/codec.js';
import { Invocation } from '../../lib/core/dispatch/invocation.js';
import { Result } from '../../lib/core/dispatch/result.js';
import { Run } from '../../lib/core/dispatch/run.js';
import { verdictOfHandlerError, verdictOfPipeError } from '../../lib/core/dispatch/verdict.js';
import { Message } from '../../lib/core/message.js';
import { attachResult } from '../../lib/nest/context-result.js';
import { pipelineHooks } from '../../lib/nest/pipeline.js';

class Plain extends Message {
  delivery = buildDelivery();
  address = 'a';
  settle() {}
  release() {}
}

it('gives all the runs of an invocation one call, one verdict and one abort, and leaves a refusal standing', async () => {
  const settings = { codec: CODECS.json, maxPayloadBytes: 10 };
  const runs = [undefined, new InvalidMessageError('no'), undefined].map(
    (fault) => new Run(new Plain(), settings, fault),
  );
  const invocation = new Invocation(runs, 'payload', {}, 0);
  const calls: unknown[] = [];
  await new Promise((ended) =>
    invocation.execute(({ result, payload }) => result.call(() => (calls.push(payload), HandlerOutcome.drop())), ended),
  );
  invocation.abort('stop');
  expect(calls).toEqual(['payload']);
  expect(runs.map((run) => invocation.verdictOn(run).outcome?.kind)).toEqual(['drop', undefined, 'drop']);
  expect(runs.map(({ message }) => message.signal.reason)).toEqual(['stop', 'stop', 'stop']);
});

it('acks under no stack of interceptors where something failed, and under every stack where nothing did', async () => {
  type Step = (inner: rx.Observable<unknown>) => rx.Observable<unknown>;
  const error = rx.throwError(() => new Error('failed'));
  const harmless: Record<string, Step> = {
    wrap: rx.map((data) => ({ data })),
    swallow: rx.catchError(() => rx.EMPTY),
    fallBack: rx.catchError(() => rx.of('fallback')),
    errorAsValue: rx.catchError((caught) => rx.of(caught)),
    translate: rx.catchError(() => error),
    ignore: rx.ignoreElements(),
    retry: rx.retry(1),
    viaPromise: (inner) => rx.from(rx.lastValueFrom(inner, { defaultValue: undefined })),
  };
  const harmful: Record<string, Step> = {
    failBefore: () => error,
    failAfter: (inner) => rx.concat(inner, error),
    skip: () => rx.of('cached'),
    giveUp: (inner) => rx.merge(inner, rx.of('early')).pipe(rx.take(1)),
  };
  const good = [() => undefined, () => HandlerOutcome.ack(), () => rx.of(1, 2)];
  const bad = [() => Promise.reject(new Error('no')), () => HandlerOutcome.retry(), () => rx.concat(rx.of(1), error)];
  const steps = { ...harmless, ...harmful };
  const names = fc.array(
    fc.oneof(
      { arbitrary: fc.constantFrom(...Object.keys(harmless)), weight: 4 },
      fc.constantFrom(...Object.keys(harmful)),
    ),
    { maxLength: 5 },
  );

  const holds = fc.asyncProperty(names, fc.constantFrom(...good, ...bad), async (stack, handler) => {
    const result = new Result({ interrupt() {}, resume() {} });
    const delivery = {};
    attachResult(delivery, result);
    const context: any = { getArgByIndex: () => delivery };
    const chain = pipelineHooks.interceptors(
      stack.map((name) => ({ intercept: (_, next) => steps[name](next.handle()) })),
    );
    const innermost = rx
      .defer(() => result.call(handler))
      .pipe(rx.mergeMap((value) => (rx.isObservable(value) ? value : rx.of(value))));
    await result.follow(() =>
      chain.reduceRight(
        (inner, level) => rx.defer(() => level.intercept(context, { handle: () => inner }) as never),
        innermost,
      ),
    );
    const isSound = good.includes(handler as never) && stack.every((name) => name in harmless);
    expect(result.verdict.outcome?.kind === 'ack').toBe(isSound);
  });
  await fc.assert(holds, { seed: 6, numRuns: 3000 });
});

it('finds a failure in an exception, whatever it carries', () => {
  const key = fc.constantFrom('message', 'errors', 'issues', 'path', 'key', 'constraints', 'children', 'toString');
  const carried = fc.anything({ key, maxDepth: 4, withNullPrototype: true });
  fc.assert(
    fc.property(fc.array(carried), (content) => {
      expect(verdictOfPipeError(new RpcException(content)).failure?.reason).toEqual(expect.any(String));
      expect(verdictOfHandlerError(new BadRequestException(content)).failure?.invalid).toBe(true);
    }),
    { seed: 7, numRuns: 1000 },
  );
});
