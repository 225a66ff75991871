import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import {
  connectAsync,
  type IClientOptions,
  type IClientPublishOptions,
  type IPublishPacket,
  type MqttClient,
} from 'mqtt';
import type { MqttOptions } from 'nestjs-outcomes/mqtt';
import { findMosquitto, type Mosquitto, type MosquittoOptions, startMosquitto } from '../../../support/mosquitto.js';
import { until } from '../../../support/wait.js';
import { type Handlers, Service, type ServiceExtras } from './service.js';

export type Heard = IPublishPacket & { at: number };

export interface Child {
  readonly runs: { id: number; attempt: number; at: number }[];
  /** How many retries it last said were waiting. */
  waiting: number;
  kill(): Promise<void>;
}

/** A broker with the services, devices and processes of one test, all of which end with it. */
export class Scene {
  private readonly cleanUps: (() => unknown)[] = [];
  private device: Promise<MqttClient> | undefined;

  constructor(
    readonly url: string,
    private readonly protocolVersion: 4 | 5 = 5,
  ) {}

  defer(cleanUp: () => unknown): void {
    this.cleanUps.push(cleanUp);
  }

  async service(handlers: Handlers, options: Partial<MqttOptions> = {}, extras?: ServiceExtras): Promise<Service> {
    const { url, protocolVersion } = this;
    const service = await Service.create({ url, protocolVersion, clientId: 'svc', ...options }, handlers, extras);
    this.defer(() => service.close());
    await service.app.listen();
    return service;
  }

  async client(options: IClientOptions = {}): Promise<MqttClient> {
    const client = await connectAsync(this.url, {
      protocolVersion: this.protocolVersion,
      reconnectPeriod: 50,
      ...options,
    });
    client.on('error', () => undefined);
    this.defer(() => client.endAsync(true));
    return client;
  }

  async publish(topic: string, data: unknown, options: IClientPublishOptions = {}): Promise<void> {
    const client = await (this.device ??= this.client());
    await until(() => client.connected);
    const body = typeof data === 'string' || Buffer.isBuffer(data) ? data : JSON.stringify(data);
    await client.publishAsync(topic, body, { qos: 1, ...options });
  }

  async publishAll(topic: string, items: unknown[], options?: IClientPublishOptions): Promise<void> {
    for (let from = 0; from < items.length; from += 500) {
      await Promise.all(items.slice(from, from + 500).map((item) => this.publish(topic, item, options)));
    }
  }

  /** A plain subscriber. */
  async listen(filter: string, options?: IClientOptions): Promise<Heard[]> {
    const heard: Heard[] = [];
    const properties = this.protocolVersion === 5 ? { receiveMaximum: 65_535, sessionExpiryInterval: 600 } : undefined;
    const client = await this.client({ properties, ...options });
    client.on('message', (_topic, _payload, packet) => heard.push({ ...packet, at: Date.now() }));
    await client.subscribeAsync(filter, { qos: 1 });
    return heard;
  }

  /** The service of `child.ts`, in a process of its own. */
  async child(behaviour: 'hang' | 'ack' | `retry ${number}`): Promise<Child> {
    const process: ChildProcess = fork('test/mqtt/consumer/support/child.ts', [this.url, ...behaviour.split(' ')], {
      execArgv: ['--import', './test/support/run-typescript.js'],
    });
    const exited = once(process, 'exit');
    const kill = async (): Promise<void> => {
      process.kill('SIGKILL');
      await exited;
    };
    this.defer(kill);
    const child: Child = { runs: [], waiting: -1, kill };
    process.on('message', (message: { waiting: number } | Child['runs'][number]) => {
      if ('waiting' in message) child.waiting = message.waiting;
      else child.runs.push(message);
    });
    await until(() => child.waiting >= 0, 60_000);
    return child;
  }

  async play(body: (scene: this) => Promise<void>): Promise<void> {
    try {
      await body(this);
    } finally {
      for (const cleanUp of this.cleanUps.reverse()) await cleanUp();
    }
  }
}

/** A test with a Mosquitto of its own. It is skipped where there is none. */
export function onMosquitto(
  name: string,
  body: (scene: Scene, broker: Mosquitto) => Promise<void>,
  options: MosquittoOptions & { protocolVersion?: 4 | 5 } = {},
): void {
  const run = async (): Promise<void> => {
    const broker = await startMosquitto(options);
    const scene = new Scene(broker.url, options.protocolVersion);
    scene.defer(() => broker.kill());
    await scene.play(() => body(scene, broker));
  };
  (findMosquitto() ? test : test.skip)(name, run, 120_000);
}

export function headersOf({ properties }: IPublishPacket): Record<string, string | string[]> {
  return { ...properties?.userProperties };
}
