import type { Clock } from '../clock.js';
import type { Delivery } from '../delivery.js';
import { formatDuration } from '../duration.js';
import { describeError, OutcomesError } from '../errors.js';
import type { HandlerSettings } from '../options/handler-options.js';
import type { Message, Settlement } from '../message.js';
import { HandlerOutcome, isOutcome } from '../outcome.js';
import { decide, DEFAULT_BACKOFF, type Failure, type Verdict } from '../policy.js';
import type { Reporter } from '../reporter.js';

export interface LastError {
  readonly at: Date;
  readonly message: string;
}

/** Takes one handler's verdicts to the policy, guards the user's callbacks on the way, and reports the result. */
export class Settler<D extends Delivery> {
  lastError: LastError | undefined;
  private readonly random = (): number => this.clock.random();

  constructor(
    private readonly handler: string,
    private readonly settings: HandlerSettings,
    private readonly clock: Clock,
    private readonly reporter: Reporter<D>,
  ) {}

  readonly hasMapperFor = ({ failure }: Verdict): boolean =>
    failure !== undefined && this.settings[mapperOption(failure)] !== undefined;

  /** Lets `onError` or `onInvalid` choose the outcome of a failure. */
  async remap(verdict: Verdict, delivery: D): Promise<Verdict> {
    const { failure } = verdict;
    if (!failure) return verdict;
    const option = mapperOption(failure);
    try {
      const chosen: unknown = await this.settings[option]?.(failure.error, delivery);
      return isOutcome(chosen) ? { outcome: chosen, failure } : verdict;
    } catch (error) {
      this.callbackFailed(option, error);
      return verdict;
    }
  }

  decide(verdict: Verdict, message: Message<D>): Settlement {
    const past = {
      attempt: message.delivery.attempt,
      history: message.history,
      defaultBackoff: message.defaultBackoff,
    };
    const settings = message.mayWaitAnyTime ? { ...this.settings, maxDelay: undefined } : this.settings;
    try {
      return decide(verdict, past, settings, this.random);
    } catch (error) {
      this.callbackFailed('backoff', error);
      return decide(verdict, past, { ...settings, backoff: DEFAULT_BACKOFF }, this.random);
    }
  }

  announce(verdict: Verdict, settlement: Settlement, delivery: D, startedAt: number): void {
    const { handler, reporter } = this;
    const { outcome, failure } = verdict;
    if (failure) this.failed(failure, settlement, delivery);
    if (outcome?.kind === 'drop') {
      reporter.log(
        'warn',
        `drop ${handler}`,
        `Handler '${handler}': dropped message ${delivery.id}: ${outcome.reason ?? 'no reason given'}`,
      );
    }
    if (!reporter.wantsSettled) return;
    reporter.emit('settled', {
      handler,
      delivery,
      outcome: effectiveOutcome(verdict, settlement),
      ...(failure && { error: failure.error }),
      duration: Math.round(this.clock.elapsed() - startedAt),
    });
  }

  private failed({ error, reason, invalid }: Failure, settlement: Settlement, delivery: D): void {
    const next = settlement.action === 'retry' ? `, and is retried in ${formatDuration(settlement.delay)}` : '';
    const code = invalid ? 'INVALID_MESSAGE' : 'HANDLER_FAILED';
    const text = `message ${delivery.id} ${invalid ? 'is invalid' : `failed on attempt ${delivery.attempt}`}${next}`;
    this.lastError = { at: new Date(this.clock.now()), message: reason };
    this.reporter.report(new OutcomesError(code, `${text}: ${reason}`, { handler: this.handler, cause: error }));
  }

  private callbackFailed(option: string, cause: unknown): void {
    const text = `its ${option} function failed, so the default applies: ${describeError(cause)}`;
    this.reporter.report(new OutcomesError('CALLBACK_FAILED', text, { handler: this.handler, cause }));
  }
}

function mapperOption({ invalid }: Failure): 'onInvalid' | 'onError' {
  return invalid ? 'onInvalid' : 'onError';
}

/** The outcome that a settlement carries out. */
export function effectiveOutcome({ outcome }: Verdict, settlement: Settlement): HandlerOutcome {
  if (settlement.action === 'ack') return outcome as HandlerOutcome;
  return settlement.action === 'retry'
    ? HandlerOutcome.retryAfter(settlement.delay)
    : HandlerOutcome.deadLetter(settlement.reason);
}
