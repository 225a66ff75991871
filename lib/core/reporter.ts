import { Logger } from '@nestjs/common';
import type { Clock, Timer } from './clock.js';
import type { Delivery } from './delivery.js';
import { type AnyOutcomesError, describeError, type OutcomesError } from './errors.js';
import type { ServerEvents } from './events.js';
import { escapeText, safeText } from './safe-text.js';

const LOG_INTERVAL = 10_000;

type Level = 'warn' | 'error';

/** The time after a line in which others of its kind are only counted. */
interface Quiet {
  readonly until: number;
  skipped?: { readonly level: Level; readonly timer: Timer; count: number; last: string };
}

/** Tells people through Nest's logger, at a limited rate, and programs through typed events. */
export class Reporter<D extends Delivery = Delivery> {
  private readonly logger: Logger;
  private readonly lines = new Map<string, Quiet>();
  private readonly listeners: { [Event in keyof ServerEvents<D>]: ServerEvents<D>[Event][] } = {
    settled: [],
    deadLetter: [],
    error: [],
  };

  constructor(
    context: string,
    private readonly clock: Clock,
  ) {
    this.logger = new Logger(context);
  }

  on<Event extends keyof ServerEvents<D>>(event: Event, listener: ServerEvents<D>[Event]): void {
    if (!Object.hasOwn(this.listeners, event)) {
      throw new TypeError(`There is no event '${event}': use one of ${Object.keys(this.listeners).join(', ')}.`);
    }
    this.listeners[event].push(listener);
  }

  get wantsSettled(): boolean {
    return this.listeners.settled.length > 0;
  }

  /** A listener that fails cannot disturb a settlement. */
  emit<Event extends keyof ServerEvents<D>>(event: Event, detail: Parameters<ServerEvents<D>[Event]>[0]): void {
    const failed = (error: unknown): void =>
      this.log('error', `listener ${event}`, `A '${event}' listener failed: ${describeError(error)}`, error);
    for (const listener of this.listeners[event] as ((detail: unknown) => unknown)[]) {
      try {
        const result = listener(detail);
        if (result) Promise.resolve(result).catch(failed);
      } catch (error) {
        failed(error);
      }
    }
  }

  report(error: OutcomesError): void {
    const stackOf = error.code === 'HANDLER_FAILED' ? error.cause : undefined;
    this.log('error', `${error.code} ${error.handler}`, error.message, stackOf);
    this.emit('error', error as AnyOutcomesError);
  }

  /** The first line of a `kind` is written at once. Those in the next ten seconds become one, with their count. */
  log(level: Level, kind: string, text: string, stackOf?: unknown): void {
    const now = this.clock.elapsed();
    const quiet = this.lines.get(kind);
    if (quiet && (quiet.skipped || now < quiet.until)) {
      const wait = Math.min(quiet.until - now, LOG_INTERVAL);
      quiet.skipped ??= { level, count: 0, last: text, timer: this.clock.after(wait, () => this.summarise(kind)) };
      quiet.skipped.count++;
      quiet.skipped.last = text;
      return;
    }
    this.lines.set(kind, { until: now + LOG_INTERVAL });
    const frames = stackFrames(stackOf);
    if (frames) this.logger.error(safeText(text), frames);
    else this.logger[level](safeText(text));
  }

  /** Writes the counts that are still owed, for an owner that is closing. */
  flush(): void {
    for (const kind of this.lines.keys()) this.summarise(kind);
    this.lines.clear();
  }

  private summarise(kind: string): void {
    const skipped = this.lines.get(kind)?.skipped;
    if (!skipped) return;
    const { level, count, last, timer } = skipped;
    timer.cancel();
    this.lines.set(kind, { until: this.clock.elapsed() + LOG_INTERVAL });
    this.logger[level](safeText(last) + (count > 1 ? ` (and ${count - 1} more like it since the last such line)` : ''));
  }
}

/** Without the message, which the line has already. */
function stackFrames(error: unknown): string {
  const stack = (error as Partial<Error> | null | undefined)?.stack;
  if (typeof stack !== 'string') return '';
  const frames = stack.split('\n').filter((line) => line.startsWith('    at '));
  return frames.map((frame) => escapeText(frame)).join('\n');
}
