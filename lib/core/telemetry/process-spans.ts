import type { Context, Span, SpanContext, TextMapGetter, Tracer } from '@opentelemetry/api';
import type { Delivery, Headers } from '../delivery.js';
import type { Route } from '../driver.js';
import type { Settlement } from '../message.js';
import type { Observer } from '../dispatch/observer.js';
import type { Verdict } from '../policy.js';
import type { Run } from '../dispatch/run.js';
import { effectiveOutcome } from '../dispatch/settler.js';
import type { Transport } from '../transport.js';
import { type Api, errorType, processAttributes, SCOPE_NAME } from './api.js';

/** Google's clients write the W3C headers under this prefix. */
const GOOGLE_PREFIX = 'googclient_';

const headerGetter: TextMapGetter<Headers> = {
  keys: (headers) => Object.keys(headers),
  get: (headers, key) => (headers[key] ?? headers[GOOGLE_PREFIX + key]) as string | string[] | undefined,
};

/** A consumer span for each delivery, under its publisher's span. A retry is linked to its first delivery. */
export class ProcessSpans<D extends Delivery> implements Observer {
  private readonly tracer: Tracer;
  private readonly spans = new Map<Run, Span>();

  constructor(
    private readonly api: Api,
    private readonly transport: Pick<Transport<never, D>, 'system' | 'spanAttributes'>,
  ) {
    this.tracer = api.trace.getTracer(SCOPE_NAME);
  }

  around(route: Route, runs: readonly Run[], next: () => void): void {
    const [first] = runs.map((run) => this.startSpan(route, run));
    this.api.context.with(first, next);
  }

  private startSpan(route: Route, run: Run): Context {
    const { propagation, trace, ROOT_CONTEXT, SpanKind } = this.api;
    const { message } = run;
    const { delivery, history } = message;
    const first = history.firstSpan === undefined ? undefined : fromTraceparent(history.firstSpan);
    const published = propagation.extract(ROOT_CONTEXT, delivery.headers, headerGetter);
    const parent = first && !trace.getSpanContext(published) ? trace.setSpanContext(published, first) : published;
    const attributes = {
      ...processAttributes(this.transport.system, route.name),
      ...this.transport.spanAttributes(delivery as D),
      'messaging.message.id': delivery.id,
      'messaging.message.body.size': delivery.body.length,
      'nestjs_outcomes.attempt': delivery.attempt,
    };
    const links = first ? [{ context: first }] : [];
    const span = this.tracer.startSpan(
      `process ${route.pattern}`,
      { kind: SpanKind.CONSUMER, attributes, links },
      parent,
    );
    if (!first && span.isRecording()) message.history = { ...history, firstSpan: toTraceparent(span.spanContext()) };
    this.spans.set(run, span);
    return trace.setSpan(parent, span);
  }

  settling(_route: Route, run: Run, verdict: Verdict, settlement: Settlement): void {
    const span = this.spans.get(run) as Span;
    this.spans.delete(run);
    span.setAttribute('nestjs_outcomes.outcome', effectiveOutcome(verdict, settlement).kind);
    if (settlement.action === 'retry') span.setAttribute('nestjs_outcomes.retry.delay', settlement.delay / 1000);
    if (verdict.failure) {
      const { error, reason } = verdict.failure;
      span.setAttribute('error.type', errorType(error));
      span.setStatus({ code: this.api.SpanStatusCode.ERROR, message: reason });
      if (error instanceof Error) span.recordException(error);
    }
    span.end();
  }

  closed(): void {
    for (const span of this.spans.values()) {
      span.setStatus({ code: this.api.SpanStatusCode.ERROR, message: 'abandoned at shutdown' }).end();
    }
    this.spans.clear();
  }
}

function toTraceparent({ traceId, spanId, traceFlags }: SpanContext): string {
  return `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, '0')}`;
}

function fromTraceparent(traceparent: string): SpanContext {
  const [, traceId, spanId, flags] = traceparent.split('-');
  return { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true };
}
