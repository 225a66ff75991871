import {
  type CustomTransportStrategy,
  type MessageHandler,
  Server,
  type Transport as NestTransport,
} from '@nestjs/microservices';
import type { Timer } from '../core/clock.js';
import type { Delivery } from '../core/delivery.js';
import type { Invoke } from '../core/dispatch/invocation.js';
import type { ConnectionStatus, Driver, DriverHost, WaitingRetry } from '../core/driver.js';
import { ConfigurationError, describeError, OutcomesError } from '../core/errors.js';
import type { ServerEvents } from '../core/events.js';
import type { HandlerSettings } from '../core/options/handler-options.js';
import { HandlerTable } from '../core/options/handler-table.js';
import type { ServerHealth } from '../core/health.js';
import type { ModuleContext } from './outcomes-app.js';
import { hookPipelinesOf } from './internals.js';
import { provePipeline } from './pipeline-proof.js';
import { callPipeline, pipelineHooks } from './pipeline.js';
import { type ProcessingHooks, withProcessingHooks } from './processing-hooks.js';
import { type Pattern, patternText } from '../core/pattern.js';
import { Reporter } from '../core/reporter.js';
import { type Runtime, systemRuntime } from '../core/runtime.js';
import { Session } from '../core/session.js';
import { loadTelemetry } from '../core/telemetry/api.js';
import { telemetryObservers } from '../core/telemetry/deliveries.js';
import type { ModuleSettings, Transport } from '../core/transport.js';

const START_PATIENCE = 5000;
const NOT_FROM_NEST =
  'it did not come from the @nestjs/microservices that this library loads, so its errors could go unseen. ' +
  'Install one copy of that package, or use subscribe() in place of addHandler().';

/** What the two transports have in common as Nest strategies. */
export abstract class OutcomeServer<D extends Delivery, Options extends object, Settings extends HandlerSettings>
  extends Server<ServerEvents<D>, ConnectionStatus>
  implements CustomTransportStrategy
{
  /** The injection token of this server in the module that has this `connection`. */
  static named(connection: string): string {
    return `${this.name}:${connection}`;
  }

  /** @internal */
  readonly label: string;
  /** @internal */
  readonly connection: string | undefined;
  /** @internal */
  readonly replaces: NestTransport | undefined;
  /** @internal */
  isInUse = false;

  protected readonly runtime: Runtime;
  private readonly reporter: Reporter<D>;
  private readonly table: HandlerTable<Settings>;
  private readonly hooks: ProcessingHooks = {};
  private readonly hooking = hookPipelinesOf(this, pipelineHooks);
  /** `addHandler` cannot fail start-up in good order, so `listen` does. */
  private fault: unknown;
  private session: Session<Settings, D> | undefined;
  private isListening = false;
  private reminder: Timer | undefined;
  /** Under `connectTransports`, makes Nest call `addHandler`. The first time adds handlers, and later ones renew them. */
  private registerHandlers: (() => void) | undefined;
  /** What Nest has built for each decorated handler, by its name. */
  private readonly callbacks = new Map<unknown, MessageHandler>();
  private hasRegistered = false;

  /** `options` are as the user gave them, and `moduleSettings` is the result of checking them. */
  protected constructor(
    private readonly transport: Transport<Settings, D>,
    options: object,
    private readonly moduleSettings: ModuleSettings,
    private readonly context: ModuleContext | undefined,
  ) {
    super();
    this.transportId = transport.id;
    this.replaces = transport.replaces;
    this.connection = context?.connection;
    this.label = `${transport.label}Server${this.connection === undefined ? '' : `:${this.connection}`}`;
    this.runtime = context?.app.runtime ?? systemRuntime;
    this.reporter = new Reporter(this.label, this.runtime.clock);
    this.table = new HandlerTable(transport, options, moduleSettings.handlers);
    context?.app.enlist(this);
  }

  /** @internal */
  get hasHandlers(): boolean {
    return this.table.all.length > 0 || this.fault !== undefined;
  }

  protected abstract createDriver(host: DriverHost<D>): Driver<Settings, D>;

  /**
   * Adds a handler without a decorator, before or after `listen`. Bad options throw at once.
   * On a server that is listening, the promise tells when the broker has accepted the subscription.
   */
  subscribe<Payload = unknown>(
    pattern: Pattern,
    handler: (payload: Payload, delivery: D) => unknown,
    options?: Options,
  ): Promise<void> {
    const invoke: Invoke = ({ payload, context, result }) =>
      result.call(() => handler(payload as Payload, context as D));
    const added = this.table.add(patternText(pattern), { ...options }, withProcessingHooks(invoke, this.hooks));
    if (!this.isListening && !this.context?.app.mayStart(this)) return Promise.resolve();
    const subscribed = this.isListening ? (this.session as Session<Settings, D>).add(added) : this.start();
    return subscribed.catch((error: unknown) => {
      this.table.remove(added.name);
      throw error;
    });
  }

  health(): ServerHealth {
    return this.session?.health() ?? { status: 'down', handlers: {} };
  }

  on<Event extends keyof ServerEvents<D>>(event: Event, listener: ServerEvents<D>[Event]): void {
    this.reporter.on(event, listener);
  }

  /** The broker library's client. */
  unwrap<T>(): T {
    if (this.session && this.isListening) return this.session.driver.unwrap() as T;
    throw new OutcomesError('NOT_LISTENING', `${this.label} has no client until it listens.`);
  }

  override addHandler(pattern: unknown, callback: MessageHandler, isEvent = false, extras: object = {}): void {
    this.isInUse = true;
    const text = patternText(pattern);
    if (!this.hooking.isRegistering) throw new ConfigurationError(NOT_FROM_NEST, text);
    if (!isEvent) {
      const warning = `@MessagePattern '${text}' is not served here: this transport carries events only.`;
      return this.hasRegistered ? undefined : this.reporter.log('warn', `request ${text}`, warning);
    }
    if ((extras as { connection?: unknown }).connection !== this.connection) return;
    const name = (extras as { name?: unknown }).name ?? text;
    this.callbacks.set(name, callback);
    if (this.hasRegistered) return;
    try {
      const invoke: Invoke = (invocation) => callPipeline(this.callbacks.get(name) as MessageHandler, invocation);
      this.table.add(text, { ...extras }, withProcessingHooks(invoke, this.hooks));
    } catch (error) {
      this.fault ??= error;
    }
  }

  override setOnProcessingStartHook(hook: Parameters<Server['setOnProcessingStartHook']>[0]): void {
    this.hooks.start = (delivery, done) => hook(this.transport.id, delivery, done);
  }

  override setOnProcessingEndHook(hook: Parameters<Server['setOnProcessingEndHook']>[0]): void {
    this.hooks.end = (delivery) => hook(this.transport.id, delivery);
  }

  async listen(callback: (error?: unknown) => void): Promise<void> {
    await this.start().then(() => callback(), callback);
  }

  /** Stops intake, lets running handlers finish, flushes their settlements and disconnects. Safe to call again. */
  async close(): Promise<void> {
    this.isListening = false;
    this.reminder?.cancel();
    await this.session?.close().catch((error: unknown) => {
      this.reporter.report(new OutcomesError('SHUTDOWN_FAILED', `Closing failed: ${describeError(error)}`));
    });
    this.reporter.flush();
  }

  /** @internal For `connectTransports`. */
  connected(registerHandlers: () => void): void {
    this.isInUse = true;
    this.registerHandlers = registerHandlers;
  }

  /** @internal For the module, which calls it once the app has bootstrapped. */
  async startIntake(): Promise<void> {
    const { session } = this;
    if (!this.isListening && this.hasHandlers && this.context?.app.mayStart(this)) return this.start();
    if (!session || !this.isListening) return this.remindToStart();
    await session.whenOpen();
    // Again, for the global enhancers that main.ts has added between starting the microservices and the app.
    this.registerHandlers?.();
    this.table.checkOverrides();
    await loadTelemetry();
    const { clock, observer } = this.runtime;
    await session.startIntake(() => [
      ...(observer ? [observer] : []),
      ...telemetryObservers(this.transport, clock, () => session.health()),
    ]);
  }

  /** @internal For the test kit: the retries that wait in this process's memory. */
  waiting(): WaitingRetry[] {
    return this.isListening ? (this.session?.driver.waiting() ?? []) : [];
  }

  /** A hybrid app may start its microservices after it has bootstrapped, but it connects them before. */
  private remindToStart(): void {
    const remind = (call: string): void =>
      this.reporter.log('warn', 'unstarted', `${this.label} has handlers, and none runs until you call ${call}.`);
    if (this.session || this.reminder) return;
    if (this.isInUse && (this.hasHandlers || this.registerHandlers)) {
      this.reminder = this.runtime.clock.after(START_PATIENCE, () => remind('app.startAllMicroservices()'));
    } else if (this.context?.app.expects(this)) remind('connectTransports(app)');
  }

  private async start(): Promise<void> {
    this.isInUse = true;
    this.reminder?.cancel();
    try {
      await this.connect();
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  private async connect(): Promise<void> {
    if (this.isListening) return this.session?.whenOpen();
    this.context?.app.checkHandlers(this);
    this.registerHandlers?.();
    this.hasRegistered = this.registerHandlers !== undefined;
    if (this.fault) throw this.fault;
    const isBootstrapped = (): boolean => this.context?.app.isBootstrapped ?? true;
    if (isBootstrapped()) this.table.checkOverrides();
    this.session = new Session(
      {
        clock: this.runtime.clock,
        reporter: this.reporter,
        shutdownTimeout: this.moduleSettings.shutdownTimeout,
        createDriver: (host) => this.createDriver(host),
        setStatus: (status) => this._status$.next(status),
      },
      this.table.all,
    );
    this.isListening = true;
    await Promise.all([provePipeline(), this.session.whenOpen()]);
    if (isBootstrapped()) await this.startIntake();
  }
}
