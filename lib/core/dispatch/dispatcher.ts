import type { Clock } from '../clock.js';
import type { Delivery } from '../delivery.js';
import type { Route } from '../driver.js';
import { formatDuration } from '../duration.js';
import { describeError, errorName, HandlerTimeoutError, InvalidMessageError } from '../errors.js';
import type { HandlerSettings } from '../options/handler-options.js';
import { Limiter } from '../limiter.js';
import type { Message } from '../message.js';
import type { Observer } from './observer.js';
import type { Verdict } from '../policy.js';
import type { Reporter } from '../reporter.js';
import { type Invoke, Run } from './run.js';
import { Running } from './running.js';
import { Settler } from './settler.js';
import { verdictOfError } from './verdict.js';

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
}

/** Takes one handler's messages from decoding, through the limiter and the handler, to their settlement. */
export class Dispatcher<Settings extends HandlerSettings, D extends Delivery> implements Route<Settings, D> {
  readonly name: string;
  readonly pattern: string;
  readonly settings: Settings;
  readonly limiter: Limiter<Run<D>>;
  readonly running: Running<Run<D>>;
  readonly settler: Settler<D>;
  lastDeliveryAt: number | undefined;

  private readonly invoke: Invoke;
  private stopped = false;

  constructor(
    handler: Handler<Settings>,
    private readonly context: DispatchContext<D>,
  ) {
    ({ name: this.name, pattern: this.pattern, settings: this.settings, invoke: this.invoke } = handler);
    this.limiter = new Limiter(this.settings.concurrency, (run) => this.start(run));
    this.running = new Running(context.clock, this.settings.timeout, (run) => this.timeOut(run));
    this.settler = new Settler(this.name, this.settings, context.clock, context.reporter);
  }

  deliver(message: Message<D>): void {
    const run = new Run(message);
    run.key = message.orderKey;
    try {
      run.payload = this.decode(message);
      if (this.settings.orderBy) run.key = this.keyOf(run);
    } catch (error) {
      run.forced = verdictOfError(error);
    }
    this.enqueue(run);
  }

  reject(message: Message<D>, error: InvalidMessageError): void {
    const run = new Run(message);
    run.key = message.orderKey;
    run.forced = verdictOfError(error);
    this.enqueue(run);
  }

  /** Gives back what is queued, and resolves when what is running has been settled. */
  drain(): Promise<void> {
    this.stopped = true;
    for (const run of this.limiter.close()) run.message.release();
    return this.running.whenEmpty();
  }

  /** Gives up on what is still running, and returns how many that was. */
  abandon(reason: Error): number {
    const runs = this.running.abandon();
    for (const { message } of runs) {
      message.abort(reason);
      message.release();
    }
    return runs.length;
  }

  private enqueue(run: Run<D>): void {
    if (this.stopped) run.message.release();
    else this.limiter.push(run);
  }

  private decode(message: Message<D>): unknown {
    const { body } = message.delivery;
    const { codec, maxPayloadBytes } = this.settings;
    if (body.length > maxPayloadBytes) {
      throw new InvalidMessageError(`the body has ${body.length} bytes, and maxPayloadBytes is ${maxPayloadBytes}`);
    }
    try {
      return codec.decode(body, message);
    } catch (error) {
      if (error instanceof InvalidMessageError) throw error;
      // Its message may quote the body, as JSON.parse's does, so it stays in `cause`.
      throw new InvalidMessageError(`the codec threw ${errorName(error)}`, error);
    }
  }

  private keyOf({ payload, message }: Run<D>): string | undefined {
    try {
      return this.settings.orderBy?.(payload, message.delivery)?.toString();
    } catch (error) {
      throw new InvalidMessageError(`orderBy found no key: ${describeError(error)}`, error);
    }
  }

  private start(run: Run<D>): void {
    if (!run.message.begin()) return this.limiter.finish(run);
    run.startedAt = this.lastDeliveryAt = this.context.clock.now();
    this.running.add(run);
    this.call(run, 0);
  }

  private call(run: Run<D>, depth: number): void {
    const { observers } = this.context;
    if (depth < observers.length) observers[depth].around(this, run, () => this.call(run, depth + 1));
    else if (run.forced) this.ended(run, run.forced);
    else run.execute(this.invoke, this.ended);
  }

  private readonly ended = (run: Run<D>, own: Verdict): void => {
    const verdict = run.forced ?? own;
    const remapped = verdict.failure && this.settler.remap(verdict, run.message.delivery);
    if (remapped) void remapped.then((chosen) => this.settle(run, chosen));
    else this.settle(run, verdict);
  };

  private settle(run: Run<D>, verdict: Verdict): void {
    if (!this.running.delete(run)) return;
    const { message } = run;
    const settlement = this.settler.decide(verdict, message);
    for (const observer of this.context.observers) observer.settling(this, run, verdict, settlement);
    this.settler.announce(verdict, settlement, message.delivery, run.startedAt);
    message.settle(settlement);
    this.limiter.finish(run);
  }

  private timeOut(run: Run<D>): void {
    const text = `it has run for longer than its timeout of ${formatDuration(this.settings.timeout as number)}`;
    const error = new HandlerTimeoutError(text, this.name);
    run.forced = { outcome: undefined, failure: { error, reason: text, invalid: false } };
    this.context.reporter.report(error);
    run.message.abort(error);
  }
}
