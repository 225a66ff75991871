import { BadRequestException, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { HandlerOutcome, type SettledEvent } from 'nestjs-outcomes';
import { MqttModule, MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { type LocalBrokers, startLocalBrokers } from 'nestjs-outcomes/testing';
import {
  NEVER,
  race,
  switchMap,
  concat,
  defer,
  from,
  lastValueFrom,
  map,
  of,
  Subject,
  throwError,
  timeout,
} from 'rxjs';
import { SHAPES } from './controller-shapes.js';

const fail = (text: string) => () => Promise.reject(new Error(text));
const FILTER_OUTCOME = 'retry 770000';

/** What a handler does, and what that means by itself. */
const RESULTS: Record<string, [result: () => unknown, meaning: string]> = {
  nothing: [() => undefined, 'ack'],
  value: [async () => ({ saved: true }), 'ack'],
  drop: [() => HandlerOutcome.drop('stale'), 'drop'],
  retry: [async () => HandlerOutcome.retryAfter('30m'), 'retry 1800000'],
  observable: [() => of('progress', HandlerOutcome.deadLetter('no'), 'more'), 'deadLetter'],
  thrownOutcome: [() => Promise.reject(HandlerOutcome.retryAfter('20m')), 'retry 1200000'],
  error: [fail('handler failed'), 'error: handler failed'],
  ackThenError: [() => concat(of(HandlerOutcome.ack()), defer(fail('stream failed'))), 'error: stream failed'],
  uncalled: [() => HandlerOutcome.retry, 'error: a function was returned'],
  ack: [() => HandlerOutcome.ack(), 'ack'],
};
const THROWING = ['thrownOutcome', 'error', 'ackThenError', 'uncalled'];
const REFUSERS = ['globalGuard', 'classGuard', 'methodGuard', 'globalPipe', 'methodPipe'];

const FILTERS: Record<string, (() => unknown) | undefined> = {
  none: undefined,
  sync: () => undefined,
  async: async () => undefined,
  'emitting a value': () => of({ status: 'handled' }),
  'emitting an outcome': () => of(HandlerOutcome.retryAfter(770_000)),
};

/** `began` emits when the handler has begun, so that a timeout does not depend on the machine's speed. */
const INTERCEPTORS: Record<string, (began: Subject<void>) => ((next: any) => unknown) | undefined> = {
  none: () => undefined,
  wrapping: () => (next) => next.handle().pipe(map((data) => ({ data }))),
  'failing before': () => fail('begin failed'),
  'failing after': () => (next) =>
    concat(
      next.handle(),
      throwError(() => new Error('commit failed')),
    ),
  'timing out': (began) => (next) => {
    const expired = began.pipe(switchMap(() => NEVER.pipe(timeout(1))));
    return race(next.handle(), expired);
  },
  queueing() {
    let line: Promise<unknown> = Promise.resolve();
    return (next) => {
      const turn = line.then(() => lastValueFrom(next.handle()));
      line = turn.catch(() => undefined);
      return from(turn);
    };
  },
  skipping: () => () => of('cached'),
};

/** The rules, as the docs give them. */
function expected(name: string, interceptor: string, filter: string): string {
  const thrown = (meaning: string) => (filter === 'emitting an outcome' ? FILTER_OUTCOME : meaning);
  if (name.endsWith('Guard')) return thrown('error: Forbidden resource');
  if (interceptor === 'failing before') return thrown('error: begin failed');
  if (interceptor === 'skipping') return 'error: the handler never ran';
  if (name.endsWith('Pipe')) return thrown('deadLetter');
  if (interceptor === 'timing out') return thrown('error: Timeout has occurred');
  if (THROWING.includes(name)) return thrown(RESULTS[name][1]);
  return interceptor === 'failing after' ? thrown('error: commit failed') : RESULTS[name][1];
}

function meaningOf({ outcome, error }: SettledEvent): string {
  if (outcome.kind !== 'retry') return outcome.kind;
  return error ? `error: ${(error as Error).message}` : `retry ${outcome.delay}`;
}

let brokers: LocalBrokers;
let cells = 0;
beforeAll(async () => void (brokers = await startLocalBrokers({ pubsub: false })));
afterAll(() => brokers.close());

async function playCell(shape: string, filter: string, interceptor: string) {
  const topic = `cell/${++cells}`;
  const names = [...Object.keys(RESULTS), ...REFUSERS];
  const passed = new Map(names.map((name) => [name, [] as string[]]));
  const passes = (enhancer: string, name: string) => passed.get(name)!.push(enhancer) > 0 && name !== enhancer;
  const guard = (enhancer: string) => ({ canActivate: (context: any) => passes(enhancer, context.getArgByIndex(0)) });
  const pipe = (enhancer: string) => ({
    transform(value: unknown) {
      if (typeof value === 'string' && !passes(enhancer, value)) throw new BadRequestException('refused');
      return value;
    },
  });
  const began = new Subject<void>();
  const ran: string[] = [];
  const { controller, appOptions } = SHAPES[shape]({
    topic,
    classGuard: guard('classGuard'),
    methodGuard: guard('methodGuard'),
    methodPipe: pipe('methodPipe'),
    handle(...args) {
      const [name, delivery] = args;
      ran.push(`${name} of ${args.length} after ${passed.get(name)!.join()}`);
      if (interceptor !== 'timing out') return RESULTS[name][0]();
      began.next();
      return new Promise((resolve) => delivery.signal.addEventListener('abort', resolve)).then(RESULTS[name][0]);
    },
  });

  @Module({
    imports: [MqttModule.forRoot({ url: brokers.mqttUrl, clientId: `cell-${cells}` })],
    controllers: [controller],
  })
  class AppModule {}
  const app = await NestFactory.createMicroservice(AppModule, {
    ...appOptions,
    logger: false,
    abortOnError: false,
    inject: [MqttServer],
    useFactory: (strategy: MqttServer) => ({ strategy }),
  } as never);
  try {
    app.useGlobalGuards(guard('globalGuard')).useGlobalPipes(pipe('globalPipe'));
    const intercept = INTERCEPTORS[interceptor](began);
    if (intercept) app.useGlobalInterceptors({ intercept: (_, next) => intercept(next) as never });
    if (FILTERS[filter]) app.useGlobalFilters({ catch: FILTERS[filter] });
    const meanings: Record<string, string> = {};
    let settled = () => {};
    app.get(MqttServer).on('settled', (event) => {
      meanings[JSON.parse(String(event.delivery.body))] = meaningOf(event);
      settled();
    });
    await app.listen();
    // One by one where each waits for its own timeout, and otherwise all at once.
    for (const burst of interceptor === 'timing out' ? names.map((name) => [name]) : [names]) {
      const done = new Promise<void>((resolve) => (settled = () => burst.every((name) => meanings[name]) && resolve()));
      await Promise.all([done, ...burst.map((name) => app.get(MqttPublisher).publish(topic, JSON.stringify(name)))]);
    }
    return { names, meanings, ran };
  } finally {
    await app.close();
  }
}

describe.each(Object.keys(SHAPES))('a %s controller', (shape) => {
  const table = Object.keys(FILTERS).flatMap((filter) => Object.keys(INTERCEPTORS).map((other) => [filter, other]));

  it.each(table)('with filter: %s, interceptor: %s', async (filter, interceptor) => {
    const { names, meanings, ran } = await playCell(shape, filter, interceptor);
    const startingWith = (text: string) => expect.stringMatching(new RegExp(`^${text}`));
    expect(meanings).toEqual(
      Object.fromEntries(names.map((name) => [name, startingWith(expected(name, interceptor, filter))])),
    );
    const reached = ['failing before', 'skipping'].includes(interceptor) ? [] : Object.keys(RESULTS);
    expect(ran).toEqual(reached.map((name) => `${name} of 2 after ${REFUSERS.join()}`));
  });
});
