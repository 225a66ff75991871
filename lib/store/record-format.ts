import { z } from 'zod';
import { describeError, OutcomesError } from '../core/errors.js';
import { type KeptProperties, type LetterSummary, type RetryRecord, type ShelvedLetter, summaryOf } from './record.js';

/** Stored records must open in every later release: add only optional fields, or a new version with a migration. */
const VERSION = 1;
const NEWLINE = 0x0a;

const isText = (value: unknown): boolean => typeof value === 'string';

const messageShape = {
  id: z.string(),
  recordId: z.string().optional(),
  messageId: z.string().optional(),
  handler: z.string(),
  topic: z.string(),
  properties: z.object({
    // Checked in place: a copy would lose a header named `__proto__`.
    userProperties: z
      .custom<KeptProperties['userProperties']>((value) => !!value && Object.values(value).flat().every(isText))
      .optional(),
    contentType: z.string().optional(),
    responseTopic: z.string().optional(),
    correlationData: z
      .string()
      .transform((text) => Buffer.from(text, 'base64'))
      .optional(),
    payloadFormatIndicator: z.boolean().optional(),
  }),
  qos: z.literal([0, 1]),
  retained: z.boolean(),
  orderingKey: z.string().optional(),
  expiresAt: z.number().optional(),
  firstReceivedAt: z.number(),
  attempts: z.number(),
  replayOf: z.string().optional(),
};

const retryHeader = z.object({
  ...messageShape,
  dueAt: z.number(),
  publishCopy: z.boolean(),
  history: z.object({ immediateReturns: z.number(), errors: z.number(), firstSpan: z.string().optional() }),
  replica: z.string().optional(),
  deadReason: z.string().optional(),
  publishedTo: z.string().optional(),
});

const letterHeader = z.object({ ...messageShape, reason: z.string(), deadAt: z.number(), invalid: z.boolean() });

const summary = letterHeader
  .pick({ id: true, handler: true, topic: true, attempts: true, reason: true, deadAt: true, invalid: true })
  .extend({ messageId: z.string(), bytes: z.number(), size: z.number(), parts: z.array(z.number()).optional() });

/** Bytes under the name that a store keeps them by. */
export interface Entry {
  readonly id: string;
  readonly bytes: Buffer;
}

/** One line of JSON, and then the body as it is. `id` is the name that it is kept by, where that is not its own. */
export function encodeRecord(record: RetryRecord | ShelvedLetter, id = record.id): Buffer {
  const { body, properties } = record;
  const header = JSON.stringify({
    v: VERSION,
    bytes: body.length,
    ...record,
    id,
    recordId: id === record.id ? undefined : record.id,
    body: undefined,
    properties: { ...properties, correlationData: properties.correlationData?.toString('base64') },
  });
  return Buffer.concat([Buffer.from(`${header}\n`), body]);
}

export function encodeSummary(letter: ShelvedLetter, parts?: readonly number[]): string {
  return JSON.stringify({ ...summaryOf(letter), parts });
}

/** These three throw an error that says why, and never quotes the record. */
export function decodeRetry(bytes: Buffer): RetryRecord {
  return decode(bytes, retryHeader);
}

export function decodeLetter(bytes: Buffer): ShelvedLetter {
  return decode(bytes, letterHeader);
}

export function decodeSummary(bytes: Buffer): LetterSummary {
  return checked(summary, parse(bytes.toString()));
}

/** Undefined for an entry that cannot be read, which is reported. */
export function readEntry<T>(
  { id, bytes }: Entry,
  decoder: (bytes: Buffer) => T,
  report: (error: OutcomesError) => void,
): T | undefined {
  try {
    return decoder(bytes);
  } catch (error) {
    const text = `The retry store's record '${id}' is left as it is: ${describeError(error)}.`;
    report(new OutcomesError('RECORD_UNREADABLE', text));
    return undefined;
  }
}

export function readEntries<T>(
  entries: readonly Entry[],
  decoder: (bytes: Buffer) => T,
  report: (error: OutcomesError) => void,
): T[] {
  return entries.map((entry) => readEntry(entry, decoder, report)).filter((item) => item !== undefined);
}

function decode<Header extends { id: string; recordId?: string; messageId?: string }>(
  bytes: Buffer,
  schema: z.ZodType<Header>,
): Header & { messageId: string; body: Buffer } {
  const end = bytes.indexOf(NEWLINE);
  const given = parse(bytes.toString('utf8', 0, Math.max(end, 0)));
  const header = checked(schema, given);
  if (given?.bytes !== bytes.length - end - 1) throw new Error('its body has the wrong length');
  const id = header.recordId ?? header.id;
  // A record of release 0.1 has no message id. The body is a copy, since `bytes` may be a view of all that a socket read.
  const messageId = header.messageId ?? id;
  return Object.assign(header, { id, recordId: undefined, messageId, body: Buffer.from(bytes.subarray(end + 1)) });
}

type Parsed = { v?: unknown; bytes?: unknown } | null;

function parse(line: string): Parsed {
  try {
    return JSON.parse(line) as Parsed;
  } catch {
    throw new Error('it is no record of this library');
  }
}

function checked<T>(schema: z.ZodType<T>, given: Parsed): T {
  if (typeof given?.v === 'number' && given.v !== VERSION) {
    throw new Error(`it has format version ${given.v}, and this release reads version ${VERSION}`);
  }
  const result = schema.safeParse(given);
  if (!result.success) throw new Error(`its field '${String(result.error.issues[0].path[0])}' is damaged`);
  return result.data;
}
