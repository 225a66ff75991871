import { CODECS } from '../core/codec.js';
import type { Headers } from '../core/delivery.js';
import { parseJson } from '../core/json.js';
import type { HandlerOutcome } from '../core/outcome.js';

export interface RecordedDelivery {
  readonly payload: unknown;
  readonly attempt: number;
  readonly headers: Headers;
  /** What the handler returned, or else what the transport did about its error. Undefined until it has ended. */
  outcome: HandlerOutcome | undefined;
  /** What it threw, or why the message is invalid. */
  error?: unknown;
}

export interface RecordedDeadLetter {
  readonly handler: string;
  readonly reason: string;
  /** Undefined for the shelf. */
  readonly topic: string | undefined;
  readonly payload: unknown;
  readonly attempts: number;
  readonly headers: Headers;
}

export interface RecordedWait {
  readonly handler: string;
  /** The attempt that it will be. */
  readonly attempt: number;
  /** Milliseconds from now. */
  readonly dueIn: number;
}

export interface RecordedPublish {
  readonly topic: string;
  /** The body as JSON if it is that, or else as text if it is that, or else as bytes. */
  readonly payload: unknown;
  readonly headers: Headers;
}

export function readablePayload(body: Buffer): unknown {
  try {
    return parseJson(CODECS.text.decode(body, undefined as never) as string, (text) => text);
  } catch {
    return body;
  }
}
