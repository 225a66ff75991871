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

  /** Lets `onError` or `onInvalid` choose the outcome of a failure. Undefined where neither applies. */
  remap({ failure }: Verdict, delivery: D): Promise<Verdict> | undefined {
    const option = failure?.invalid ? 'onInvalid' : 'onError';
    const mapper = failure && this.settings[option];
    if (!mapper) return undefined;
    return new Promise((resolve) => resolve(mapper(failure.error, delivery))).then(
      (outcome) => ({ outcome: isOutcome(outcome) ? outcome : undefined, failure }),
      (error: unknown) => {
        this.callbackFailed(option, error);
        return { outcome: undefined, failure };
      },
    );
  }

  decide(verdict: Verdict, message: Message<D>): Settlement {
    const past = {
      attempt: message.delivery.attempt,
      history: message.history,
      defaultBackoff: message.defaultBackoff,
    };
    try {
      return decide(verdict, past, this.settings, this.random);
    } catch (error) {
      this.callbackFailed('backoff', error);
      return decide(verdict, past, { ...this.settings, backoff: DEFAULT_BACKOFF }, this.random);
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
        `Handler '${handler}': dropped a message: ${outcome.reason ?? 'no reason given'}`,
      );
    }
    if (!reporter.wantsSettled) return;
    reporter.emit('settled', {
      handler,
      delivery,
      outcome: effectiveOutcome(verdict, settlement),
      ...(failure && { error: failure.error }),
      duration: this.clock.now() - startedAt,
    });
  }

  private failed({ error, reason, invalid }: Failure, settlement: Settlement, delivery: D): void {
    const next = settlement.action === 'retry' ? `, and is retried in ${formatDuration(settlement.delay)}` : '';
    const [code, text] = invalid
      ? ['INVALID_MESSAGE', `a message is invalid${next}`]
      : ['HANDLER_FAILED', `attempt ${delivery.attempt} failed${next}`];
    this.lastError = { at: new Date(this.clock.now()), message: reason };
    this.reporter.report(new OutcomesError(code, `${text}: ${reason}`, { handler: this.handler, cause: error }));
  }

  private callbackFailed(option: string, cause: unknown): void {
    const text = `its ${option} function failed, so the default applies: ${describeError(cause)}`;
    this.reporter.report(new OutcomesError('CALLBACK_FAILED', text, { handler: this.handler, cause }));
  }
}

/** The outcome that a settlement carries out. */
export function effectiveOutcome({ outcome }: Verdict, settlement: Settlement): HandlerOutcome {
  if (settlement.action === 'ack') return outcome as HandlerOutcome;
  return settlement.action === 'retry'
    ? HandlerOutcome.retryAfter(settlement.delay)
    : HandlerOutcome.deadLetter(settlement.reason);
}
