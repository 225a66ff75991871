import { context, metrics, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { HandlerOutcome } from 'nestjs-outcomes';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { type Broker, mqttBroker, pubsubBroker } from '../contract/brokers.js';
import { type Harness, type Setup, startApp, uniqueName } from '../contract/harness.js';
import { freePort, until } from '../support/wait.js';

describe.each(['mqtt', 'gcp_pubsub'])('telemetry on %s', (system) => {
  const spans = new InMemorySpanExporter();
  let broker: Broker;
  let t: Harness;
  const start = async (setup: Setup) => (t = await startApp(broker, setup));
  const failOnce: Setup = {
    options: { backoff: () => 20 },
    handle: (_, { attempt }) => attempt === 1 && Promise.reject(new RangeError('boom')),
  };
  const registerTracing = () => new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }).register();

  beforeAll(async () => {
    const local = await startLocalBrokers({ mqtt: system === 'mqtt', pubsub: system !== 'mqtt' });
    const stop = () => local.close();
    broker = system === 'mqtt' ? await mqttBroker(local.mqttUrl, stop) : pubsubBroker(local.pubsubHost, stop);
  });
  afterEach(async () => {
    await t.app.close();
    for (const api of [trace, context, propagation, metrics]) api.disable();
    spans.reset();
  });
  afterAll(() => broker.stop());

  it('adds no header without an SDK', async () => {
    await start({});
    await t.app.get(broker.Publisher).publish(t.address, {});
    await t.outcomes(1);
    expect(t.calls[0].delivery.headers).toEqual({});
  });

  it('covers a publish, a failed attempt and its retry with one trace', async () => {
    registerTracing();
    const active: unknown[] = [];
    await start({
      ...failOnce,
      handle: (...args) => (active.push(trace.getActiveSpan()?.spanContext().spanId), failOnce.handle!(...args)),
    });
    await t.app.get(broker.Publisher).publish(t.address, { n: 1 });
    await t.outcomes(2);

    const all = spans.getFinishedSpans();
    const publish = all.find(({ kind }) => kind === SpanKind.PRODUCER)!;
    const [failed, retried] = all.filter(({ kind }) => kind === SpanKind.CONSUMER);
    expect(all).toHaveLength(3);
    expect(new Set(all.map((span) => span.spanContext().traceId)).size).toBe(1);
    expect(publish.attributes).toMatchObject({ 'messaging.system': system, 'messaging.destination.name': t.address });
    expect(failed).toMatchObject({
      name: `process ${t.address}`,
      parentSpanContext: { spanId: publish.spanContext().spanId },
      status: { code: SpanStatusCode.ERROR },
      attributes: {
        'error.type': 'RangeError',
        'nestjs_outcomes.outcome': 'retry',
        'messaging.operation.type': 'process',
      },
    });
    expect(retried.attributes).toMatchObject({ 'nestjs_outcomes.attempt': 2, 'nestjs_outcomes.outcome': 'ack' });
    expect(retried.links.map((link) => link.context.spanId)).toEqual([failed.spanContext().spanId]);
    expect(active).toEqual([failed, retried].map((span) => span.spanContext().spanId));
  });

  it("continues the trace that Google's clients write, and keeps an untraced message's attempts together", async () => {
    registerTracing();
    await start(failOnce);
    const traceId = '4bf92f3577b34da6a3ce929d0e0e4736';
    await t.send({}, { googclient_traceparent: `00-${traceId}-00f067aa0ba902b7-01` });
    await t.outcomes(2);
    await t.send({});
    await t.outcomes(4);

    const traces = spans
      .getFinishedSpans()
      .filter(
        ({ kind, instrumentationScope }) =>
          kind === SpanKind.CONSUMER && instrumentationScope.name === 'nestjs-outcomes',
      )
      .map((span) => span.spanContext().traceId);
    expect(traces).toEqual([traceId, traceId, traces[2], traces[2]]);
    expect(traces[2]).not.toBe(traceId);
  });

  it('gives metrics that read right through the Prometheus exporter', async () => {
    const port = await freePort();
    const provider = new MeterProvider({ readers: [new PrometheusExporter({ host: '127.0.0.1', port })] });
    metrics.setGlobalMeterProvider(provider);
    const deadLetterTopic = uniqueName();
    await broker.watch(deadLetterTopic);
    const outcomes = [HandlerOutcome.retryAfter(10), HandlerOutcome.retryAfter('30m'), HandlerOutcome.deadLetter('no')];
    await start({ options: { deadLetterTopic }, handle: (index, { attempt }) => attempt === 1 && outcomes[index] });
    let isDead = false;
    t.server.on('deadLetter', () => (isDead = true));
    for (const index of outcomes.keys()) await t.send(index);
    await t.outcomes(4);
    await until(() => isDead && t.server.health().handlers[t.address].waiting === 1);

    const text = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
    await provider.shutdown();
    const read = (name: string, label = '') =>
      text
        .split('\n')
        .filter((line) => line.startsWith(`${name}{`) && line.includes(t.address) && line.includes(label))
        .map((line) => Number(line.split(' ').at(-1)));
    expect(read('nestjs_outcomes_outcomes_total', '"retry"')).toEqual([2]);
    expect(read('nestjs_outcomes_outcomes_total', '"ack"')).toEqual([1]);
    expect(read('nestjs_outcomes_outcomes_total', '"deadLetter"')).toEqual([1]);
    expect(read('nestjs_outcomes_dead_letters_total', `messaging_system="${system}"`)).toEqual([1]);
    expect(read('nestjs_outcomes_retries_waiting')).toEqual([1]);
    expect(read('nestjs_outcomes_retry_lateness_count')).toEqual([1]);
    expect(read('messaging_process_duration_count')).toEqual([4]);
  });
});
