import { z } from 'zod';
import type { KeptProperties, RetryRecord, ShelvedLetter, StoredMessage } from './retry-store.js';

/** Stored records must open in every later release: change the format only under a new version, with a migration. */
const VERSION = 1;
const NEWLINE = 0x0a;

const isText = (value: unknown): boolean => typeof value === 'string';

const messageShape = {
  id: z.string(),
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
  expiresAt: z.number().optional(),
  firstReceivedAt: z.number(),
  attempts: z.number(),
};

const retryHeader = z.object({
  ...messageShape,
  dueAt: z.number(),
  publishCopy: z.boolean(),
  history: z.object({ immediateReturns: z.number(), errors: z.number(), firstSpan: z.string().optional() }),
});

const letterHeader = z.object({ ...messageShape, reason: z.string(), deadAt: z.number(), invalid: z.boolean() });

/** One line of JSON, and then the body as it is. */
export function encodeRecord({ body, properties, ...fields }: RetryRecord | ShelvedLetter): Buffer {
  const correlationData = properties.correlationData?.toString('base64');
  const header = JSON.stringify({
    v: VERSION,
    bytes: body.length,
    ...fields,
    properties: { ...properties, correlationData },
  });
  return Buffer.concat([Buffer.from(`${header}\n`), body]);
}

/** These two throw an error that says why, and never quotes the record. */
export function decodeRetry(bytes: Buffer): RetryRecord {
  return decode(bytes, retryHeader);
}

export function decodeLetter(bytes: Buffer): ShelvedLetter {
  return decode(bytes, letterHeader);
}

function decode<Header extends object>(bytes: Buffer, schema: z.ZodType<Header>): Header & Pick<StoredMessage, 'body'> {
  const end = bytes.indexOf(NEWLINE);
  let header: { v?: unknown; bytes?: unknown } | null;
  try {
    header = JSON.parse(bytes.toString('utf8', 0, Math.max(end, 0))) as typeof header;
  } catch {
    throw new Error('it is no record of this library');
  }
  if (typeof header?.v === 'number' && header.v !== VERSION) {
    throw new Error(`it has format version ${header.v}, and this release reads version ${VERSION}`);
  }
  const result = schema.safeParse(header);
  if (!result.success) throw new Error(`its field '${String(result.error.issues[0].path[0])}' is damaged`);
  if (header?.bytes !== bytes.length - end - 1) throw new Error('its body has the wrong length');
  // A copy, since `bytes` may be a view of all that a socket read.
  return Object.assign(result.data, { body: Buffer.from(bytes.subarray(end + 1)) });
}
