/** How many times an MQTT message has been retried. Absent on the first delivery. */
export const RETRY_COUNT_HEADER = 'x-retry-count';

/** Pub/Sub attributes or MQTT user properties. A property that MQTT repeats is an array. */
export type Headers = Readonly<Record<string, string | readonly string[]>>;

/** What `@Ctx()` gives a handler on either broker. It is a class so that a decorated parameter can name it. */
export abstract class Delivery {
  /** The same in every retry and replay of a message. */
  abstract readonly id: string;
  /** 1 on the first delivery. */
  abstract readonly attempt: number;
  abstract readonly headers: Headers;
  /** The bytes as they arrived. */
  abstract readonly body: Buffer;
  /** Aborts on a timeout, a lost lease or a forced shutdown, and when an interceptor stops waiting for the handler. */
  abstract readonly signal: AbortSignal;
}
