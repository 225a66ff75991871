import type { ApplicationConfig } from '@nestjs/core';
import type { WaitingRetry } from '../core/driver.js';
import { ConfigurationError, type OutcomesError } from '../core/errors.js';
import type { ServerHealth } from '../core/health.js';
import type { Invoke } from '../core/dispatch/run.js';
import type { Runtime } from '../core/runtime.js';
import { directCall } from './direct-call.js';
import type { HandlerSource } from './handler-catalog.js';

/** The injection token of the `OutcomesApp`. */
export const OUTCOMES_APP = Symbol.for('nestjs-outcomes.app');

export interface AppServer {
  readonly transportId?: unknown;
  /** As in `MqttServer` or `MqttServer:edge`. */
  readonly label: string;
  readonly connection: string | undefined;
  /** Whether Nest has been given it as a strategy. */
  readonly isInUse: boolean;
  readonly hasHandlers: boolean;
  listen(callback: (error?: unknown) => void): Promise<void>;
  startIntake(): Promise<void>;
  on(event: 'error', listener: (error: OutcomesError) => void): void;
  waiting(): WaitingRetry[];
  health(): ServerHealth;
  close(): Promise<void>;
}

/** What a module gives the servers and publishers that it makes. */
export interface ModuleContext {
  readonly app: OutcomesApp;
  readonly connection: string | undefined;
}

/** What the servers of one Nest application share. */
export class OutcomesApp {
  readonly servers: AppServer[] = [];
  isBootstrapped = false;

  constructor(
    readonly runtime: Runtime,
    private readonly sources: readonly HandlerSource[],
    private readonly config: ApplicationConfig,
  ) {}

  enlist(server: AppServer): void {
    if (this.servers.some(({ label }) => label === server.label)) {
      throw new ConfigurationError(
        `${server.label} is set up twice. Import its module once, or give each a different 'connection'.`,
      );
    }
    this.servers.push(server);
  }

  shortcutFor(extras: object): (() => Invoke | undefined) | undefined {
    const source = this.sources.find((candidate) => candidate.extras === extras);
    return source && (() => directCall(source, this.config));
  }

  /** Whether a decorator names this server. */
  expects({ transportId, connection }: AppServer): boolean {
    return this.sources.some(({ transport, extras }) => transport === transportId && extras.connection === connection);
  }

  /** Finds the handlers that would be served twice, or not at all. */
  checkHandlers(server: AppServer): void {
    const kindsInUse = new Set(this.servers.filter(({ isInUse }) => isInUse).map(({ transportId }) => transportId));
    for (const { label, transport, isEvent, extras } of this.sources) {
      const fail = (text: string): never => {
        throw new ConfigurationError(text, label);
      };
      if (transport === undefined) {
        if (!isEvent || kindsInUse.size < 2) continue;
        fail('it names no transport, and both servers are running. Use @PubSubEvent or @MqttEvent.');
      }
      if (transport !== server.transportId) continue;
      if (!isEvent) fail(`${server.label} serves events, not @MessagePattern. Keep send() on another transport.`);
      const isServed = this.servers.some(
        ({ transportId, connection }) => transportId === transport && connection === extras.connection,
      );
      if (isServed) continue;
      fail(
        typeof extras.connection === 'string'
          ? `option 'connection' is '${extras.connection}', which no module has. Give it to forRoot or forRootAsync.`
          : `it has no 'connection' option, and every module of its transport has one. Name the one that serves it.`,
      );
    }
  }

  async bootstrap(): Promise<void> {
    this.isBootstrapped = true;
    await Promise.all(this.servers.map((server) => server.startIntake()));
  }

  async drain(): Promise<void> {
    await Promise.all(this.servers.map((server) => server.close()));
  }
}
