import { describeError } from '../errors.js';
import { safeText } from '../safe-text.js';
import type { Transport } from '../transport.js';
import { type Api, errorType, SCOPE_NAME } from './api.js';

/** Runs a publish in a producer span. `publish` gets the headers that carry the span's context. */
export async function tracePublish<Receipt>(
  api: Api,
  { system, hasManyTopics }: Pick<Transport, 'system' | 'hasManyTopics'>,
  topic: string,
  publish: (headers: Record<string, string>) => Promise<Receipt>,
): Promise<Receipt> {
  const span = api.trace.getTracer(SCOPE_NAME).startSpan(hasManyTopics ? 'publish' : `publish ${topic}`, {
    kind: api.SpanKind.PRODUCER,
    attributes: {
      'messaging.system': system,
      'messaging.operation.name': 'publish',
      'messaging.operation.type': 'send',
      'messaging.destination.name': topic,
    },
  });
  const headers: Record<string, string> = {};
  api.propagation.inject(api.trace.setSpan(api.context.active(), span), headers, {
    // Baggage can outgrow what a broker takes in a header, and must not fail the publish.
    set: (carrier: Record<string, string>, key, value) => {
      if (safeText(value) === value) carrier[key] = value;
    },
  });
  try {
    const receipt = await publish(headers);
    if (typeof receipt === 'string') span.setAttribute('messaging.message.id', receipt);
    return receipt;
  } catch (error) {
    span.setAttribute('error.type', errorType(error));
    span.setStatus({ code: api.SpanStatusCode.ERROR, message: describeError(error) });
    throw error;
  } finally {
    span.end();
  }
}
