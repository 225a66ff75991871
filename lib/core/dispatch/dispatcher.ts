import type { Clock } from '../clock.js';
import type { Delivery } from '../delivery.js';
import type { Route } from '../driver.js';
import { formatDuration } from '../duration.js';
import { HandlerTimeoutError, type InvalidMessageError } from '../errors.js';
import type { Message } from '../message.js';
import type { HandlerSettings } from '../options/handler-options.js';
import type { Verdict } from '../policy.js';
import type { Reporter } from '../reporter.js';
import { Gate } from './gate.js';
import { Invocation, type Invoke } from './invocation.js';
import type { Observer } from './observer.js';
import { Run } from './run.js';
import { Running } from './running.js';
import { Settler } from './settler.js';
import type { Turns } from './turns.js';

export interface Handler<Settings extends HandlerSettings = HandlerSettings> {
  readonly name: string;
  readonly pattern: string;
  readonly settings: Settings;
  readonly invoke: Invoke;
}

export interface DispatchContext<D extends Delivery> {
  readonly clock: Clock;
  readonly reporter: Reporter<D>;
  readonly observers: readonly Observer[];
  readonly turns: Turns;
}

/** Takes one handler's messages through the gate and an invocation to their settlement. */
export class Dispatcher<Settings extends HandlerSettings, D extends Delivery> implements Route<Settings, D> {
  readonly name: string;
  readonly pattern: string;
  readonly settings: Settings;
  readonly gate: Gate<D>;
  readonly running: Running<Invocation<D>>;
  readonly settler: Settler<D>;
  lastDeliveryAt: number | undefined;

  private readonly invoke: Invoke;

  constructor(
    handler: Handler<Settings>,
    private readonly context: DispatchContext<D>,
  ) {
    ({ name: this.name, pattern: this.pattern, settings: this.settings, invoke: this.invoke } = handler);
    this.gate = new Gate(this.settings.concurrency, context.turns, (run) => this.start(run));
    this.running = new Running(context.clock, this.settings.timeout, (invocation) => this.timeOut(invocation));
    this.settler = new Settler(this.name, this.settings, context.clock, context.reporter);
  }

  deliver(message: Message<D>): void {
    this.gate.enter(new Run(message, this.settings));
  }

  reject(message: Message<D>, error: InvalidMessageError): void {
    this.gate.enter(new Run(message, this.settings, error));
  }

  /** Gives back what is queued, and resolves when what is running has been settled. */
  drain(): Promise<void> {
    this.gate.close();
    return this.running.whenEmpty();
  }

  /** Gives up on the invocations that are still running, and returns how many that was. */
  abandon(reason: Error): number {
    const invocations = this.running.abandon();
    for (const invocation of invocations) {
      invocation.abort(reason);
      for (const run of invocation.runs) {
        run.message.release();
        this.gate.leave(run);
      }
    }
    return invocations.length;
  }

  private start(run: Run<D>): void {
    const { clock } = this.context;
    run.start((this.lastDeliveryAt = clock.now()));
    const invocation = new Invocation([run], run.payload, run.message.delivery, clock.elapsed());
    this.running.add(invocation);
    this.observe(invocation, 0);
  }

  private observe(invocation: Invocation<D>, index: number): void {
    const { observers } = this.context;
    if (index === observers.length) invocation.execute(this.invoke, this.ended);
    else observers[index].around(this, invocation.runs, () => this.observe(invocation, index + 1));
  }

  private readonly ended = (invocation: Invocation<D>): void => {
    const { runs } = invocation;
    const verdicts = runs.map((run) => invocation.verdictOn(run));
    if (!verdicts.some(this.settler.hasMapperFor)) return this.settle(invocation, verdicts);
    const remapping = runs.map(({ message }, index) => this.settler.remap(verdicts[index], message.delivery));
    void Promise.all(remapping).then((chosen) => this.settle(invocation, chosen));
  };

  private settle(invocation: Invocation<D>, verdicts: readonly Verdict[]): void {
    if (!this.running.delete(invocation)) return;
    invocation.runs.forEach((run, index) => {
      const { message } = run;
      const verdict = verdicts[index];
      const settlement = this.settler.decide(verdict, message);
      for (const observer of this.context.observers) observer.settling(this, run, verdict, settlement);
      this.settler.announce(verdict, settlement, message.delivery, invocation.startedAt);
      message.settle(settlement);
      this.gate.leave(run);
    });
  }

  private timeOut(invocation: Invocation<D>): void {
    const text = `it has run for longer than its timeout of ${formatDuration(this.settings.timeout as number)}`;
    const error = new HandlerTimeoutError(text, this.name);
    this.context.reporter.report(error);
    invocation.timeOut(error, text);
  }
}
