import { type Clock, ClockScope, finishesWithin } from './clock.js';
import type { Delivery } from './delivery.js';
import { Dispatcher, type Handler } from './dispatch/dispatcher.js';
import type { ConnectionStatus, Driver, DriverHost, RouteState } from './driver.js';
import { formatDuration } from './duration.js';
import { describeError, OutcomesError } from './errors.js';
import type { HandlerSettings } from './options/handler-options.js';
import { type HandlerHealth, handlerStatus, type ServerHealth, serverStatus } from './health.js';
import type { Observer } from './dispatch/observer.js';
import { Turns } from './dispatch/turns.js';
import type { Reporter } from './reporter.js';

const BOOTSTRAP_PATIENCE = 30_000;
const NOT_BOOTSTRAPPED = 'no message is handled until the app has bootstrapped: call app.listen() or app.init()';

export interface SessionContext<Settings extends HandlerSettings, D extends Delivery> {
  readonly clock: Clock;
  readonly reporter: Reporter<D>;
  readonly shutdownTimeout: number;
  createDriver(host: DriverHost<D>): Driver<Settings, D>;
  setStatus(status: ConnectionStatus): void;
}

/** A server's life from one `listen` to its `close`: the order in which the driver and the handlers start and stop. */
export class Session<Settings extends HandlerSettings, D extends Delivery> {
  readonly driver: Driver<Settings, D>;
  readonly dispatchers: Dispatcher<Settings, D>[] = [];
  private readonly clock: ClockScope;
  private readonly observers: Observer[] = [];
  private readonly opened: Promise<void>;
  private additions: Promise<unknown> = Promise.resolve();
  private phase: 'opening' | 'open' | 'running' | 'closed' = 'opening';
  private closing: Promise<void> | undefined;

  constructor(
    private readonly context: SessionContext<Settings, D>,
    handlers: readonly Handler<Settings>[],
  ) {
    const { reporter } = context;
    this.clock = new ClockScope(context.clock);
    this.driver = context.createDriver({
      clock: this.clock,
      report: (error) => this.report(error),
      setStatus: (status) => {
        if (this.phase !== 'closed') context.setStatus(status);
      },
      deadLettered: (letter) => {
        const place = letter.topic === undefined ? '' : ` on '${letter.topic}'`;
        const text = `Handler '${letter.handler}': message ${letter.delivery.id} is a dead letter${place}: ${letter.reason}`;
        reporter.log('warn', `dead ${letter.handler}`, text);
        for (const observer of this.observers) observer.deadLettered?.(letter);
        reporter.emit('deadLetter', letter);
      },
    });
    this.opened = this.open(handlers.map((handler) => this.dispatcherFor(handler)));
  }

  whenOpen(): Promise<void> {
    return this.opened;
  }

  add(handler: Handler<Settings>): Promise<void> {
    const added = this.opened.then(async () => {
      if (this.closing) throw new OutcomesError('SERVER_CLOSED', 'the server has closed.', { handler: handler.name });
      const dispatcher = this.dispatcherFor(handler);
      try {
        await this.driver.add(dispatcher);
      } catch (error) {
        this.dispatchers.splice(this.dispatchers.indexOf(dispatcher), 1);
        void dispatcher.drain();
        throw error;
      }
      if (this.phase === 'running') dispatcher.gate.open();
    });
    this.additions = Promise.allSettled([this.additions, added]);
    return added;
  }

  async startIntake(makeObservers: () => readonly Observer[]): Promise<void> {
    await this.additions;
    if (this.phase !== 'open' || this.closing) return;
    this.phase = 'running';
    this.observers.push(...makeObservers());
    this.driver.startIntake();
    for (const { gate } of this.dispatchers) gate.open();
  }

  close(): Promise<void> {
    return (this.closing ??= this.shutDown());
  }

  health(): ServerHealth {
    const handlers = this.dispatchers.map((dispatcher) => [dispatcher.name, this.healthOf(dispatcher)] as const);
    return {
      status: this.closing || this.phase === 'opening' ? 'down' : serverStatus(handlers.map(([, health]) => health)),
      handlers: Object.fromEntries(handlers),
    };
  }

  private healthOf(dispatcher: Dispatcher<Settings, D>): HandlerHealth {
    const isOpen = this.phase === 'open' || this.phase === 'running';
    const state: RouteState = isOpen
      ? this.driver.state(dispatcher)
      : { connection: this.closing ? 'disconnected' : 'connecting', waiting: 0, storing: 0, problems: [] };
    const { connection, waiting, storing } = state;
    const own = this.phase === 'open' ? NOT_BOOTSTRAPPED : dispatcher.gate.problem();
    const problems = [...state.problems, own].filter((problem) => problem !== undefined);
    return {
      status: handlerStatus(connection, problems),
      connection,
      running: dispatcher.running.size,
      queued: dispatcher.gate.queued,
      waiting,
      storing,
      lastDelivery: dispatcher.lastDeliveryAt === undefined ? undefined : new Date(dispatcher.lastDeliveryAt),
      lastError: dispatcher.settler.lastError,
      problems,
    };
  }

  private dispatcherFor(handler: Handler<Settings>): Dispatcher<Settings, D> {
    const { clock, observers } = this;
    const turns = Turns.of(this.context.clock);
    const dispatcher = new Dispatcher(handler, { clock, observers, turns, reporter: this.context.reporter });
    this.dispatchers.push(dispatcher);
    return dispatcher;
  }

  private report(error: OutcomesError): void {
    const dispatcher = this.dispatchers.find(({ name }) => name === error.handler);
    if (dispatcher) dispatcher.settler.lastError = { at: new Date(this.clock.now()), message: error.message };
    this.context.reporter.report(error);
  }

  private async open(routes: readonly Dispatcher<Settings, D>[]): Promise<void> {
    this.context.setStatus('connecting');
    await this.driver.open(routes);
    if (this.closing) throw new OutcomesError('SERVER_CLOSED', 'The server was closed while it was starting.');
    this.phase = 'open';
    this.context.setStatus('connected');
    this.clock.after(BOOTSTRAP_PATIENCE, () => {
      if (this.phase === 'open')
        this.report(new OutcomesError('NOT_BOOTSTRAPPED', `Connected, but ${NOT_BOOTSTRAPPED}.`));
    });
  }

  private async shutDown(): Promise<void> {
    const { shutdownTimeout } = this.context;
    try {
      const stopped = this.phase === 'opening' ? Promise.resolve() : this.driver.stopIntake();
      const drainAll = (): Promise<unknown> => Promise.all(this.dispatchers.map((dispatcher) => dispatcher.drain()));
      if (!(await finishesWithin(this.clock, shutdownTimeout, stopped.then(drainAll)))) this.abandon();
    } catch (error) {
      this.report(new OutcomesError('SHUTDOWN_FAILED', `Intake did not stop cleanly: ${describeError(error)}`));
      this.abandon();
    }
    try {
      await this.driver.close();
    } finally {
      this.phase = 'closed';
      this.clock.end();
      for (const observer of this.observers) observer.closed?.();
      this.context.setStatus('disconnected');
    }
  }

  private abandon(): void {
    const waited = formatDuration(this.context.shutdownTimeout);
    for (const dispatcher of this.dispatchers) {
      const text = `still running after the shutdownTimeout of ${waited}; its messages go back to the broker.`;
      const error = new OutcomesError('SHUTDOWN_TIMEOUT', text, { handler: dispatcher.name });
      void dispatcher.drain();
      if (dispatcher.abandon(error) > 0) this.report(error);
    }
  }
}
