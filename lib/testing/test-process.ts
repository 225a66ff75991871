import type { INestApplication, INestMicroservice } from '@nestjs/common';
import { type CustomTransportStrategy, Server } from '@nestjs/microservices';
import type { TestingModule, TestingModuleBuilder } from '@nestjs/testing';
import { type Clock, ClockScope, type Timer } from '../core/clock.js';
import { copyOfBuilder, registerHandlers } from '../nest/internals.js';
import { type AppServer, type OutcomesApp, outcomesAppOf } from '../nest/outcomes-app.js';
import { type Runtime, RUNTIME } from '../core/runtime.js';
import { PausedClock } from './paused-clock.js';
import { endsWithin } from './real-time.js';
import type { Recorder } from './recorder.js';

/** Real time that user code gets to finish during a shutdown, before the paused clock is moved on to force it. */
const GRACE = 1000;
const LONGEST_SHUTDOWN = 600_000;

export interface ProcessOptions {
  configure?(nest: INestApplication | INestMicroservice): unknown;
  http?: boolean;
  servers?: readonly unknown[];
}

/** The connections of one process. */
export interface Network {
  readonly connectors: NonNullable<Runtime['connectors']>;
  sever(): void;
}

/** Carries the app's hooks and global enhancers, as the HTTP side of a hybrid app does. It serves nothing. */
class Host extends Server implements CustomTransportStrategy {
  override transportId = Symbol('host');
  listen(callback: () => void): void {
    callback();
  }
  close(): void {}
  on(): void {}
  unwrap<T>(): T {
    return undefined as T;
  }
}

/** The test's clock, until the process crashes; from then on one of its own, so that closing it takes no test time. */
class ProcessClock implements Clock {
  private scope: ClockScope;

  constructor(public source: PausedClock) {
    this.scope = new ClockScope(source);
  }

  now(): number {
    return this.source.now();
  }

  elapsed(): number {
    return this.source.elapsed();
  }

  random(): number {
    return this.source.random();
  }

  after(ms: number, callback: () => void): Timer {
    return this.scope.after(ms, callback);
  }

  linger(ms: number, callback: () => void): Timer {
    return this.scope.linger(ms, callback);
  }

  cutOff(): void {
    this.scope.end();
    this.source = new PausedClock(this.now());
    this.scope = new ClockScope(this.source);
  }
}

/** One run of the app under test, from its start to its stop or crash. */
export class TestProcess {
  module!: TestingModule;
  servers: AppServer[] = [];
  host: INestApplication | INestMicroservice | undefined;
  private readonly clock: ProcessClock;

  constructor(
    clock: PausedClock,
    private readonly network: Network,
    readonly recorder: Recorder,
  ) {
    this.clock = new ProcessClock(clock);
  }

  async start(builder: TestingModuleBuilder, options: ProcessOptions): Promise<void> {
    const runtime: Runtime = { clock: this.clock, observer: this.recorder, connectors: this.network.connectors };
    this.module = await copyOfBuilder(builder).overrideProvider(RUNTIME).useValue(runtime).compile();
    const all = options.servers?.map((token) => this.module.get<AppServer>(token as string)) ?? this.allServers();
    const host = options.http
      ? this.module.createNestApplication()
      : this.module.createNestMicroservice({ strategy: new Host() });
    this.host = host;
    await options.configure?.(host);
    for (const strategy of all) {
      strategy.on('error', (error) => this.recorder.reported(error));
      // What `connectMicroservice` does: handlers are registered, and the hooks are left to the host.
      registerHandlers(this.module.createNestMicroservice({ strategy }));
    }
    for (const server of all) this.app().checkHandlers(server);
    await (options.http ? host.init() : (host as INestMicroservice).listen());
    this.servers = all;
    for (const server of all) {
      // As under `connectTransports`: a module without handlers is there for its publisher, until `subscribe` adds one.
      if (options.servers || server.hasHandlers) await listenOn(server);
      else this.app().startOnDemand(server);
    }
  }

  async stop({ crash = false } = {}): Promise<void> {
    if (crash) {
      this.recorder.detach();
      this.network.sever();
      this.clock.cutOff();
    }
    const closed = Promise.all(this.servers.map((server) => server.close()));
    await this.push(closed, this.recorder.busy.length > 0 ? GRACE : 0);
    this.recorder.detach();
    // Even after a crash, so that what the providers have opened is closed.
    await this.push(this.host?.close() ?? Promise.resolve(), GRACE);
    this.network.sever();
  }

  /** The unnamed ones first, so that `mqtt` is the broker of the unnamed connection. */
  private allServers(): AppServer[] {
    return this.app().servers.toSorted((a, b) => Number(!!a.connection) - Number(!!b.connection));
  }

  private app(): OutcomesApp {
    return outcomesAppOf(this.module, 'TestApp');
  }

  /** Waits for a shutdown, and moves the clock on only where that waits for a timer. */
  private async push(work: Promise<unknown>, grace: number): Promise<void> {
    const { source } = this.clock;
    const limit = source.now() + LONGEST_SHUTDOWN;
    let isDone = false;
    const done = Promise.allSettled([work]).then(() => (isDone = true));
    await source.settle();
    if (!isDone && grace > 0) await endsWithin(grace, done);
    while (!isDone && source.fireNext(limit)) await source.settle();
    await work;
  }
}

function listenOn(server: AppServer): Promise<void> {
  return new Promise((resolve, reject) => void server.listen((error) => (error ? reject(error) : resolve())));
}
