import { Logger } from '@nestjs/common';
import type { Clock } from './clock.js';
import type { Delivery } from './delivery.js';
import { describeError, OutcomesError } from './errors.js';
import type { ServerEvents } from './events.js';
import { escapeText, safeText } from './safe-text.js';

const LOG_INTERVAL = 10_000;

/** Tells people through Nest's logger, at a limited rate, and programs through typed events. */
export class Reporter<D extends Delivery = Delivery> {
  private readonly logger: Logger;
  private readonly lines = new Map<string, { at: number; skipped: number }>();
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
    this.emit('error', error);
  }

  /** At most one line for each `kind` in ten seconds. */
  log(level: 'warn' | 'error', kind: string, text: string, stackOf?: unknown): void {
    const now = this.clock.now();
    const last = this.lines.get(kind);
    if (last && now - last.at < LOG_INTERVAL) {
      last.skipped++;
      return;
    }
    this.lines.set(kind, { at: now, skipped: 0 });
    const line = safeText(text) + (last?.skipped ? ` (and ${last.skipped} more since the last such line)` : '');
    const frames = stackFrames(stackOf);
    if (frames) this.logger.error(line, frames);
    else this.logger[level](line);
  }
}

/** Without the message, which the line has already. */
function stackFrames(error: unknown): string {
  const stack = (error as Partial<Error> | null | undefined)?.stack;
  if (typeof stack !== 'string') return '';
  const frames = stack.split('\n').filter((line) => line.startsWith('    at '));
  return frames.map((frame) => escapeText(frame)).join('\n');
}
