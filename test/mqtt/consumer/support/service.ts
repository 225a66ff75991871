import type { INestMicroservice, Type } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import type { DeadLetterEvent, OutcomesError } from 'nestjs-outcomes';
import {
  type MqttDelivery,
  type MqttHandlerOptions,
  MqttModule,
  type MqttOptions,
  MqttPublisher,
  MqttServer,
} from 'nestjs-outcomes/mqtt';
import { type Runtime, RUNTIME } from '../../../../lib/core/runtime.js';

export type Handle = (payload: any, delivery: MqttDelivery) => unknown;
/** By pattern. A handler with options is a pair. */
export type Handlers = Record<string, Handle | [Handle, MqttHandlerOptions]>;

export interface Seen {
  readonly handler: string;
  readonly payload: any;
  readonly delivery: MqttDelivery;
  readonly at: number;
}

export interface ServiceExtras {
  readonly controllers?: Type[];
  readonly providers?: Type[];
  readonly runtime?: Runtime;
  /** In place of `MqttModule.forRoot(options)`. */
  readonly module?: ReturnType<typeof MqttModule.forRoot>;
}

/** A real Nest microservice on the MQTT transport, and a record of what happened in it. */
export class Service {
  readonly seen: Seen[] = [];
  readonly errors: OutcomesError[] = [];
  readonly letters: DeadLetterEvent[] = [];
  readonly server: MqttServer;
  readonly publisher: MqttPublisher;
  private closing: Promise<void> | undefined;

  private constructor(
    readonly app: INestMicroservice,
    private readonly now: () => number,
  ) {
    this.server = app.get(MqttServer);
    this.publisher = app.get(MqttPublisher);
    this.server.on('error', (error) => this.errors.push(error));
    this.server.on('deadLetter', (letter) => this.letters.push(letter));
  }

  static async create(options: MqttOptions, handlers: Handlers, extras: ServiceExtras = {}): Promise<Service> {
    const { controllers, providers, runtime, module = MqttModule.forRoot(options) } = extras;
    const builder = Test.createTestingModule({ imports: [module], controllers, providers });
    if (runtime) builder.overrideProvider(RUNTIME).useValue(runtime);
    const compiled = await builder.compile();
    const app = compiled.createNestMicroservice({ strategy: compiled.get(MqttServer), logger: false });
    const service = new Service(app, () => runtime?.clock.now() ?? Date.now());
    for (const [pattern, entry] of Object.entries(handlers)) {
      const [handle, handlerOptions] = Array.isArray(entry) ? entry : [entry];
      await service.subscribe(pattern, handle, handlerOptions);
    }
    return service;
  }

  get codes(): string[] {
    return this.errors.map(({ code }) => code);
  }

  subscribe(handler: string, handle: Handle, options?: MqttHandlerOptions): Promise<void> {
    const record: Handle = (payload, delivery) => {
      this.seen.push({ handler, payload, delivery, at: this.now() });
      return handle(payload, delivery);
    };
    return this.server.subscribe(handler, record, options);
  }

  of(handler: string): Seen[] {
    return this.seen.filter((seen) => seen.handler === handler);
  }

  payloads(handler?: string): any[] {
    return (handler === undefined ? this.seen : this.of(handler)).map(({ payload }) => payload);
  }

  problems(): string[] {
    return Object.values(this.server.health().handlers).flatMap(({ problems }) => problems);
  }

  close(): Promise<void> {
    return (this.closing ??= this.app.close());
  }
}

export const ack: Handle = () => undefined;

/** A promise that a test resolves when it chooses. */
export function gate(): { opened: Promise<void>; open: () => void } {
  let open!: () => void;
  return { opened: new Promise((resolve) => (open = resolve)), open };
}

export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}
