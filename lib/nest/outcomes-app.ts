import { type INestApplicationContext, Logger } from '@nestjs/common';
import type { DiscoveryService, ModulesContainer } from '@nestjs/core';
import type { WaitingRetry } from '../core/driver.js';
import { ConfigurationError, type OutcomesError } from '../core/errors.js';
import type { ServerHealth } from '../core/health.js';
import type { Runtime } from '../core/runtime.js';
import { checkDeclarations } from './declaration-checks.js';
import type { HandlerSource } from './handler-catalog.js';
import { checkHandlers, handlerWarnings, isFor, type ServerIdentity } from './handler-checks.js';
import { connectedTransports } from './internals.js';

/** The injection token of the `OutcomesApp`. */
export const OUTCOMES_APP = Symbol.for('nestjs-outcomes.app');

export interface AppServer extends ServerIdentity {
  readonly hasHandlers: boolean;
  /** Nest has it as a strategy, and `registerHandlers` will give it its handlers. */
  connected(registerHandlers: () => void): void;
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
  private areDeclarationsSound = false;
  private readonly onDemand = new Set<string>();

  constructor(
    readonly runtime: Runtime,
    private readonly sources: readonly HandlerSource[],
    private readonly discovery: DiscoveryService,
    private readonly modules: ModulesContainer,
  ) {}

  enlist(server: AppServer): void {
    if (this.servers.some(({ label }) => label === server.label)) {
      throw new ConfigurationError(
        `${server.label} is set up twice. Import its module once, or give each a different 'connection'.`,
      );
    }
    this.servers.push(server);
  }

  hasHandlersFor(server: AppServer): boolean {
    return this.sources.some((source) => isFor(server, source));
  }

  /** Whether a decorator names this server. */
  expects(server: AppServer): boolean {
    return this.sources.some((source) => source.transport !== undefined && isFor(server, source));
  }

  checkHandlers(server: AppServer): void {
    this.checkDeclarationsOnce();
    checkHandlers(this.sources, server, this.servers);
  }

  startOnDemand(server: AppServer): void {
    this.onDemand.add(server.label);
  }

  /** Whether a server that has got a handler should start itself now. */
  mayStart(server: AppServer): boolean {
    return this.isBootstrapped && this.onDemand.has(server.label);
  }

  async bootstrap(): Promise<void> {
    this.checkDeclarationsOnce();
    const logger = new Logger('Outcomes');
    for (const text of handlerWarnings(this.sources, this.servers, connectedTransports(this.modules)))
      logger.warn(text);
    this.isBootstrapped = true;
    await Promise.all(this.servers.map((server) => server.startIntake()));
  }

  async drain(): Promise<void> {
    this.onDemand.clear();
    await Promise.all(this.servers.map((server) => server.close()));
  }

  /** It visits every provider, and is asked for by each server and at bootstrap, in any order. */
  private checkDeclarationsOnce(): void {
    if (this.areDeclarationsSound) return;
    checkDeclarations(this.discovery);
    this.areDeclarationsSound = true;
  }
}

/** `user` is who needs it, for the error. */
export function outcomesAppOf(context: INestApplicationContext, user: string): OutcomesApp {
  try {
    return context.get<OutcomesApp>(OUTCOMES_APP);
  } catch {
    throw new ConfigurationError(`${user} needs a module that imports PubSubModule or MqttModule.`);
  }
}
