import type { Counter, Histogram, ObservableCallback, ObservableUpDownCounter } from '@opentelemetry/api';
import type { Clock } from '../clock.js';
import type { Route } from '../driver.js';
import type { DeadLetterEvent } from '../events.js';
import type { ServerHealth } from '../health.js';
import type { Settlement } from '../message.js';
import type { Observer } from '../dispatch/observer.js';
import type { Verdict } from '../policy.js';
import type { Run } from '../dispatch/run.js';
import { effectiveOutcome } from '../dispatch/settler.js';
import { type Api, errorType, handlerAttributes, processAttributes, SCOPE_NAME } from './api.js';

/** The buckets that the messaging conventions advise. */
const SECONDS = {
  unit: 's',
  advice: { explicitBucketBoundaries: [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10] },
};

/** A server's metrics. Labels name handlers, never topics or reasons, so that there are few of them. */
export class DeliveryMetrics implements Observer {
  private readonly outcomes: Counter;
  private readonly deadLetters: Counter;
  private readonly duration: Histogram;
  private readonly lateness: Histogram;
  private readonly waiting: ObservableUpDownCounter;
  private readonly observeWaiting: ObservableCallback;
  private readonly startTimes = new Map<Run, number>();

  constructor(
    api: Api,
    private readonly system: string,
    private readonly clock: Clock,
    health: () => ServerHealth,
  ) {
    const meter = api.metrics.getMeter(SCOPE_NAME);
    this.outcomes = meter.createCounter('nestjs_outcomes.outcomes', {
      description: 'Deliveries, by their outcome',
      unit: '{message}',
    });
    this.deadLetters = meter.createCounter('nestjs_outcomes.dead_letters', {
      description: 'Dead letters that were confirmed',
      unit: '{message}',
    });
    this.duration = meter.createHistogram('messaging.process.duration', {
      description: 'Time in the handler',
      ...SECONDS,
    });
    this.lateness = meter.createHistogram('nestjs_outcomes.retry.lateness', {
      description: 'How long after its due time a retry started',
      ...SECONDS,
    });
    this.waiting = meter.createObservableUpDownCounter('nestjs_outcomes.retries.waiting', {
      description: 'Retries that wait for their time',
      unit: '{message}',
    });
    this.observeWaiting = (result) => {
      for (const [name, { waiting }] of Object.entries(health().handlers)) {
        result.observe(waiting, handlerAttributes(system, name));
      }
    };
    this.waiting.addCallback(this.observeWaiting);
  }

  around(route: Route, runs: readonly Run[], next: () => void): void {
    for (const run of runs) this.started(route, run);
    next();
  }

  private started(route: Route, run: Run): void {
    const { dueAt } = run.message;
    if (dueAt !== undefined) {
      this.lateness.record(
        Math.max(this.clock.elapsed() - dueAt, 0) / 1000,
        handlerAttributes(this.system, route.name),
      );
    }
    // The clock has whole milliseconds, and most handlers take less.
    this.startTimes.set(run, performance.now());
  }

  settling(route: Route, run: Run, verdict: Verdict, settlement: Settlement): void {
    const seconds = (performance.now() - (this.startTimes.get(run) as number)) / 1000;
    this.startTimes.delete(run);
    const failed = verdict.failure && { 'error.type': errorType(verdict.failure.error) };
    this.duration.record(seconds, { ...processAttributes(this.system, route.name), ...failed });
    this.outcomes.add(1, {
      ...handlerAttributes(this.system, route.name),
      'nestjs_outcomes.outcome': effectiveOutcome(verdict, settlement).kind,
    });
  }

  deadLettered({ handler }: DeadLetterEvent): void {
    this.deadLetters.add(1, handlerAttributes(this.system, handler));
  }

  closed(): void {
    this.waiting.removeCallback(this.observeWaiting);
  }
}
