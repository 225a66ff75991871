import type { Server } from 'node:http';
import type { Abstract, INestApplication, INestMicroservice, Type } from '@nestjs/common';
import type { TestingModuleBuilder } from '@nestjs/testing';
import { type Duration, formatDuration, toMilliseconds } from '../core/duration.js';
import type { OutcomesError } from '../core/errors.js';
import type { SubscriptionSetup } from '../pubsub/subscription-setup.js';
import { checkTestOptions, type TestSettings } from './test-options.js';
import { MemoryStores } from './memory-stores.js';
import { PausedClock } from './paused-clock.js';
import { endsWithin } from './real-time.js';
import { Journal, Recorder } from './recorder.js';
import type { RecordedDeadLetter, RecordedDelivery, RecordedWait } from './records.js';
import type { TestMqtt, TestPubSub, WaitOption } from './test-brokers.js';
import { MqttBrokers } from './test-mqtt.js';
import { TestProcess } from './test-process.js';
import { PubSubBroker } from './test-pubsub.js';

type Token<T = unknown> = Type<T> | Abstract<T> | string | symbol;

export interface TestAppOptions {
  /** What `main.ts` does to the app before it starts, such as `useGlobalPipes`. */
  configure?(nest: INestApplication | INestMicroservice): unknown;
  /** Runs it as a hybrid app, for `getHttpServer`. Default false. */
  http?: boolean;
  /** The Pub/Sub subscriptions that exist beforehand, with their topics. */
  subscriptions?: Record<string, SubscriptionSetup>;
  /** Further Pub/Sub topics that exist beforehand. */
  topics?: string[];
  /** The servers to start. Default: each that has a handler. */
  servers?: Token[];
  /** The real time for which running handlers are waited for. Default 20 s. */
  patience?: Duration;
  /** The runs of one handler, beyond those of the test's own messages, that may happen at one instant. Default 2,000. */
  maxCascade?: number;
}

/** Runs a production module on in-memory brokers and a paused clock. */
export class TestApp {
  static async start(builder: TestingModuleBuilder, options: TestAppOptions = {}): Promise<TestApp> {
    const app = new TestApp(builder, checkTestOptions(options));
    await app.startProcess();
    return app;
  }

  readonly pubsub: TestPubSub;
  readonly mqtt: TestMqtt;

  private readonly clock = new PausedClock();
  private readonly journal = new Journal();
  private readonly pubsubBroker: PubSubBroker;
  private readonly mqttBrokers: MqttBrokers;
  private readonly stores = new MemoryStores(this.clock);
  private process: TestProcess | undefined;

  private constructor(
    private readonly builder: TestingModuleBuilder,
    private readonly settings: TestSettings,
  ) {
    const afterPublish = (options: WaitOption): Promise<void> => {
      this.journal.published++;
      return this.settle(options);
    };
    this.pubsub = this.pubsubBroker = new PubSubBroker(this.clock, settings, afterPublish);
    this.mqttBrokers = new MqttBrokers(this.clock, afterPublish);
    this.mqtt = this.mqttBrokers.first;
  }

  /** A provider of the running app. After `restart`, the new one. */
  get<T>(token: Token<T>): T {
    return this.running.module.get(token, { strict: false });
  }

  /** For supertest, with `http: true`. It listens on no port by itself. */
  getHttpServer<T = Server>(): T {
    if (!this.settings.http) throw new Error('Start the TestApp with { http: true } to have an HTTP server.');
    return (this.running.host as INestApplication<T>).getHttpServer();
  }

  /** The paused clock's time. `Date.now()` is not touched. */
  now(): Date {
    return new Date(this.clock.now());
  }

  /** Moves the clock on, and lets all that falls due on the way settle, each at its own time. */
  advance(duration: Duration, options: WaitOption = {}): Promise<void> {
    return this.clock.advance(toMilliseconds(duration), () => this.settle(options));
  }

  /** Resolves when every message has settled or is waiting for time to pass. */
  async settle({ wait = true }: WaitOption = {}): Promise<void> {
    const { recorder } = this.running;
    const { patience } = this.settings;
    for (;;) {
      await this.clock.settle();
      if (recorder.cascade) throw recorder.cascade;
      if (!wait || recorder.busy.length === 0) return recorder.idle();
      if (await endsWithin(patience, recorder.whenQuiet())) continue;
      throw new Error(
        `Handler '${recorder.busy.join("', '")}' is still running after ${formatDuration(patience)} of real time. ` +
          `If it waits for the paused clock, pass { wait: false }; if it is only slow, raise patience.`,
      );
    }
  }

  /** Every run of a handler so far, in the order in which they started. */
  deliveries(handler: string): RecordedDelivery[] {
    const records = this.journal.deliveries.get(handler);
    if (records) return records.map((record) => ({ ...record }));
    const known = this.running.servers.flatMap((server) => Object.keys(server.health().handlers));
    if (known.includes(handler)) return [];
    throw new Error(`There is no handler '${handler}'. The handlers are: ${known.join(', ') || 'none'}.`);
  }

  /** The dead letters that a topic or the shelf has confirmed. */
  deadLetters(): RecordedDeadLetter[] {
    return [...this.journal.deadLetters];
  }

  /** The retries that wait for their time, the soonest first. */
  waiting(): RecordedWait[] {
    return this.running.servers
      .flatMap((server) => server.waiting())
      .map(({ handler, attempt, dueAt }) => ({ handler, attempt, dueIn: dueAt - this.clock.now() }))
      .sort((a, b) => a.dueIn - b.dueIn);
  }

  /** What the servers have reported through their `error` event. */
  errors(): OutcomesError[] {
    return [...this.journal.errors];
  }

  /** Stops the app, or cuts it off with nothing settled, and starts a new one on the same brokers. */
  async restart({ crash = false, ...options }: { crash?: boolean } & WaitOption = {}): Promise<void> {
    await this.stopProcess(crash);
    await this.startProcess(options);
  }

  async close(): Promise<void> {
    await this.stopProcess(false);
  }

  private get running(): TestProcess {
    if (!this.process) throw new Error('This TestApp has closed.');
    return this.process;
  }

  private async startProcess(options?: WaitOption): Promise<void> {
    const [pubsub, mqtt] = [this.pubsubBroker.newProcess(), this.mqttBrokers.newProcess()];
    const store = this.stores.newProcess();
    const network = {
      connectors: { pubsub: pubsub.connector, mqtt: mqtt.connector, store: store.connector },
      sever: (): void => [pubsub, mqtt, store].forEach((side) => side.sever()),
    };
    this.process = new TestProcess(this.clock, network, new Recorder(this.journal, this.settings.maxCascade));
    try {
      await this.process.start(this.builder, this.settings);
      await this.settle(options);
    } catch (error) {
      await this.stopProcess(true);
      throw error;
    }
  }

  private async stopProcess(crash: boolean): Promise<void> {
    const { process } = this;
    this.process = undefined;
    // The handlers of a stopped cascade never finish.
    await process?.stop({ crash: crash || process.recorder.cascade !== undefined });
  }
}
