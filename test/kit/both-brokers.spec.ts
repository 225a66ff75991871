import { readdir } from 'node:fs/promises';
import { Socket } from 'node:net';
import { jest } from '@jest/globals';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttPublisher } from 'nestjs-outcomes/mqtt';
import { PubSubPublisher } from 'nestjs-outcomes/pubsub';
import type { TestApp } from 'nestjs-outcomes/testing';
import { sleep } from '../support/wait.js';
import { Counter, type Kind, startJobs } from './app.js';

describe.each<Kind>(['mqtt', 'pubsub'])('TestApp on %s', (kind) => {
  const publisher = (app: TestApp): MqttPublisher => app.get<any>(kind === 'mqtt' ? MqttPublisher : PubSubPublisher);
  const outcomes = (app: TestApp) => app.deliveries('jobs').map(({ outcome }) => outcome?.kind);
  const retryOnce =
    (delay: string) =>
    (_: unknown, { attempt }: any) =>
      attempt === 1 && HandlerOutcome.retryAfter(delay);
  const forever = new Promise(() => undefined);
  afterEach(() => {
    jest.useRealTimers();
    jest.restoreAllMocks();
  });

  it.each(['real', 'fake'])("retries at the exact time, with jest's %s timers and no socket", async (timers) => {
    if (timers === 'fake') jest.useFakeTimers();
    const connect = jest.spyOn(Socket.prototype, 'connect');
    const app = await startJobs(kind, retryOnce('45m'));
    const startedAt = app.now().getTime();
    await app[kind].publish('jobs', { id: 1 }, { headers: { colour: 'red' } });
    await app.advance(45 * 60_000 - 1);
    expect(app.waiting()).toEqual([{ handler: 'jobs', attempt: 2, dueIn: 1 }]);
    expect(app.deliveries('jobs')).toEqual([
      { payload: { id: 1 }, attempt: 1, headers: { colour: 'red' }, outcome: HandlerOutcome.retryAfter('45m') },
    ]);

    await app.advance(1);
    expect(outcomes(app)).toEqual(['retry', 'ack']);
    expect(app.waiting()).toEqual([]);
    expect(app.now().getTime() - startedAt).toBe(45 * 60_000);
    await app.close();
    // Only the app's own address counts: the spy also sees what earlier test files left in this process.
    const ports = connect.mock.calls.flat(2).map((argument: any) => Number(argument?.port ?? argument));
    expect(ports).not.toContain(3);
  });

  it('waits for real work and for the cascade that it causes', async () => {
    const app: TestApp = await startJobs(kind, async (left) => {
      await Promise.all([sleep(5), readdir('.')]);
      await publisher(app).publish(left > 0 ? 'jobs' : 'done', left - 1, { headers: { from: 'app' } });
    });
    await app[kind].publish('jobs', 3);
    expect(outcomes(app)).toEqual(['ack', 'ack', 'ack', 'ack']);
    expect(app[kind].published('done')).toMatchObject([{ topic: 'done', payload: -1, headers: { from: 'app' } }]);
  });

  it.each([1, 2])('fails an endless cascade with a fan-out of %i, and names the handler', async (fanOut) => {
    const app: TestApp = await startJobs(kind, () => {
      for (let copy = 0; copy < fanOut; copy++) publisher(app).emit('jobs', 1);
    });
    await expect(app[kind].publish('jobs', 1)).rejects.toThrow(/Handler 'jobs' has run \d+ times/);
  });

  it('names a handler that does not end', async () => {
    const app = await startJobs(kind, () => forever, { patience: 20 });
    await expect(app[kind].publish('jobs', 1)).rejects.toThrow(/Handler 'jobs' is still running/);
    await app.restart({ crash: true, wait: false });
  });

  it('backs off without jitter, and shows errors and dead letters', async () => {
    const error = new Error('down');
    const app = await startJobs(kind, () => Promise.reject(error), {
      handler: { maxAttempts: 3, deadLetterTopic: 'dead' },
    });
    await app[kind].publish('jobs', { id: 1 });
    await app.advance('3s');
    expect(app.deliveries('jobs')).toMatchObject([
      { error, outcome: HandlerOutcome.retryAfter('1s') },
      { error, outcome: HandlerOutcome.retryAfter('2s') },
      { error, outcome: { kind: 'deadLetter' } },
    ]);
    expect(app.deadLetters()).toMatchObject([
      { handler: 'jobs', reason: 'maxAttempts (3) reached: down', payload: { id: 1 }, attempts: 3 },
    ]);
    expect(app.errors().filter(({ code }) => code === 'HANDLER_FAILED')).toHaveLength(3);
  });

  it('publishes objects, text and bytes', async () => {
    const app = await startJobs(kind, () => undefined, { handler: { codec: 'bytes' } });
    const payloads = [{ a: 1 }, 'ON', Buffer.from([255, 0])];
    for (const payload of payloads) await app[kind].publish('jobs', payload);
    expect(app.deliveries('jobs').map(({ payload }) => payload)).toEqual(
      ['{"a":1}', 'ON', [255, 0]].map((body) => Buffer.from(body as string)),
    );
    expect(app[kind].published('jobs').map(({ payload }) => payload)).toEqual(payloads);
  });

  it('lists the handlers for a name that it does not know', async () => {
    const app = await startJobs(kind, () => undefined);
    expect(app.deliveries('jobs')).toEqual([]);
    expect(() => app.deliveries('job')).toThrow("There is no handler 'job'. The handlers are: jobs.");
  });

  it('tests a timeout', async () => {
    const app = await startJobs(
      kind,
      (_, { attempt, signal }) => attempt === 1 && new Promise((end) => signal.addEventListener('abort', end)),
      { handler: { timeout: '30s' } },
    );
    await app[kind].publish('jobs', 1, { wait: false });
    await app.advance('29s', { wait: false });
    expect(outcomes(app)).toEqual([undefined]);
    await app.advance('2s', { wait: false });
    expect(app.deliveries('jobs')).toMatchObject([
      { error: { code: 'HANDLER_TIMEOUT' } },
      { outcome: { kind: 'ack' } },
    ]);
  });

  it('keeps a delay through a graceful restart, with new providers', async () => {
    let calls = 0;
    const app = await startJobs(kind, () => ++calls === 1 && HandlerOutcome.retryAfter('5m'));
    await app[kind].publish('jobs', 1);
    app.get(Counter).count++;
    await app.restart();
    expect(app.get(Counter).count).toBe(0);
    await app.advance('299s');
    expect(outcomes(app)).toEqual(['retry']);
    await app.advance('1s');
    expect(outcomes(app)).toEqual(['retry', 'ack']);
  });

  it('brings a message back after a crash in mid-handler, and ignores what the old process does later', async () => {
    let finish: (() => void) | undefined;
    const app = await startJobs(kind, () => !finish && new Promise<void>((resolve) => (finish = resolve)));
    await app[kind].publish('jobs', 1, { wait: false });
    const crashedAt = app.now();
    await app.restart({ crash: true });
    expect(app.now()).toEqual(crashedAt);
    finish!();
    await app.advance('1m');
    expect(outcomes(app)).toEqual([undefined, 'ack']);
  });

  it("fails the app's next publish, and only that", async () => {
    const app: TestApp = await startJobs(kind, () => publisher(app).publish('done', 1));
    app[kind].failNextPublish();
    await app[kind].publish('jobs', 1);
    await app.advance('1s');
    expect(app.deliveries('jobs')).toMatchObject([{ error: { code: 'PUBLISH_FAILED' } }, { outcome: { kind: 'ack' } }]);
    expect(app[kind].published('done')).toHaveLength(1);
  });

  it('delivers after a dropped connection has come back', async () => {
    const app = await startJobs(kind, () => undefined);
    app[kind].dropConnections();
    await app[kind].publish('jobs', 1);
    expect(outcomes(app)).toEqual([]);
    await app.advance('5s');
    expect(outcomes(app)).toEqual(['ack']);
  });

  it('delivers the next message twice', async () => {
    const app = await startJobs(kind, () => undefined);
    app[kind].duplicateNext();
    await app[kind].publish('jobs', 1);
    await app[kind].publish('jobs', 2);
    expect(app.deliveries('jobs').map(({ payload }) => payload)).toEqual([1, 1, 2]);
  });

  it('keeps two apps in one process apart', async () => {
    const [one, two] = await Promise.all([startJobs(kind, retryOnce('1s')), startJobs(kind, retryOnce('1s'))]);
    await one[kind].publish('jobs', 1);
    await two.advance('1m');
    expect([outcomes(one), outcomes(two), two[kind].published('jobs')]).toEqual([['retry'], [], []]);
  });

  it('advances through a day', async () => {
    const app = await startJobs(kind, retryOnce('24h'), { handler: kind === 'pubsub' ? { maxLease: '24h' } : {} });
    await app[kind].publish('jobs', 1);
    await app.advance('24h');
    expect(outcomes(app)).toEqual(['retry', 'ack']);
  });
});
