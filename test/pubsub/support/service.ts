import type { INestMicroservice, Type } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { type DeadLetterEvent, type Duration, HandlerOutcome, type OutcomesError } from 'nestjs-outcomes';
import {
  type PubSubDelivery,
  type PubSubHandlerOptions,
  PubSubModule,
  type PubSubOptions,
  PubSubPublisher,
  PubSubServer,
} from 'nestjs-outcomes/pubsub';
import { type Runtime, RUNTIME } from '../../../lib/core/runtime.js';

export type Handle = (payload: any, delivery: PubSubDelivery) => unknown;
/** By pattern. A handler with options is a pair. A controller stands for its decorated methods. */
export type Handlers = Record<string, Handle | [Handle, PubSubHandlerOptions]> | Type;

export interface Seen {
  readonly handler: string;
  readonly payload: any;
  readonly delivery: PubSubDelivery;
  readonly at: number;
}

/** A real Nest microservice on the Pub/Sub transport, and a record of what happened in it. */
export class Service {
  readonly seen: Seen[] = [];
  readonly errors: OutcomesError[] = [];
  readonly letters: DeadLetterEvent[] = [];
  readonly server: PubSubServer;
  readonly publisher: PubSubPublisher;
  private closing: Promise<void> | undefined;

  private constructor(
    readonly app: INestMicroservice,
    private readonly now: () => number,
  ) {
    this.server = app.get(PubSubServer);
    this.publisher = app.get(PubSubPublisher);
    this.server.on('error', (error) => this.errors.push(error));
    this.server.on('deadLetter', (letter) => this.letters.push(letter));
  }

  static async create(handlers: Handlers, options: PubSubOptions = {}, runtime?: Runtime): Promise<Service> {
    const controllers = typeof handlers === 'function' ? [handlers] : [];
    const builder = Test.createTestingModule({ imports: [PubSubModule.forRoot(options)], controllers });
    if (runtime) builder.overrideProvider(RUNTIME).useValue(runtime);
    const compiled = await builder.compile();
    const app = compiled.createNestMicroservice({ strategy: compiled.get(PubSubServer), logger: false });
    const service = new Service(app, () => runtime?.clock.now() ?? Date.now());
    for (const [pattern, entry] of Object.entries(typeof handlers === 'function' ? {} : handlers)) {
      const [handle, handlerOptions] = Array.isArray(entry) ? entry : [entry];
      await service.subscribe(pattern, handle, handlerOptions);
    }
    return service;
  }

  get codes(): string[] {
    return this.errors.map(({ code }) => code);
  }

  get payloads(): any[] {
    return this.seen.map(({ payload }) => payload);
  }

  /** When each delivery came, or each with this payload. */
  times(payload?: unknown): number[] {
    return this.seen.filter((seen) => payload === undefined || seen.payload === payload).map(({ at }) => at);
  }

  subscribe(handler: string, handle: Handle, options?: PubSubHandlerOptions): Promise<void> {
    const record: Handle = (payload, delivery) => {
      this.seen.push({ handler, payload, delivery, at: this.now() });
      return handle(payload, delivery);
    };
    return this.server.subscribe(handler, record, options);
  }

  close(): Promise<void> {
    return (this.closing ??= this.app.close());
  }
}

export const ack: Handle = () => undefined;

/** Retries the first attempt of every message, or of those that `which` picks. */
export function retryOnce(delay: Duration, which: (payload: any) => boolean = () => true): Handle {
  return (payload, { attempt }) => (attempt === 1 && which(payload) ? HandlerOutcome.retryAfter(delay) : undefined);
}

/** A promise that a test resolves when it chooses. */
export function gate(): { opened: Promise<void>; open: () => void } {
  let open!: () => void;
  return { opened: new Promise((resolve) => (open = resolve)), open };
}

export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}
