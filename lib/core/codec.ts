import { isAnyArrayBuffer } from 'node:util/types';
import type { Delivery } from './delivery.js';
import { InvalidMessageError } from './errors.js';
import { describeSyntaxFault, parseJson } from './json.js';
import { type Pattern, patternText } from './pattern.js';

export interface DecodeContext {
  /** The topic, or the route on a subscription. */
  readonly address: string;
  readonly delivery: Delivery;
}

/** Turns bodies into payloads and back. A message that `decode` throws on is invalid. */
export interface Codec {
  decode(body: Buffer, context: DecodeContext): unknown;
  /** `pattern` is the topic, or the route where the publisher was given one. */
  encode(data: unknown, pattern: Pattern): Uint8Array | string;
}

export type CodecName = 'json' | 'auto' | 'text' | 'bytes' | 'nest';

/** A handler needs only `decode`, and a publisher only `encode`. */
export type CodecOption = CodecName | Codec | Pick<Codec, 'decode'> | Pick<Codec, 'encode'>;

const utf8 = new TextDecoder('utf-8', { fatal: true });

function decodeText(body: Buffer): string {
  try {
    return utf8.decode(body);
  } catch {
    throw new InvalidMessageError("the body is not UTF-8 text; set codec: 'bytes' to get it as it is");
  }
}

/** C firmware often sends a string's terminator too. */
function withoutTrailingNuls(body: Buffer): Buffer {
  return body.at(-1) === 0 ? body.subarray(0, body.findLastIndex((byte) => byte !== 0) + 1) : body;
}

/** `otherwise` gets a text that is not JSON. */
function readJson(body: Buffer, otherwise: (text: string) => unknown): unknown {
  return parseJson(decodeText(withoutTrailingNuls(body)), otherwise);
}

function emptyOrInvalid(text: string): undefined {
  if (text.trim() === '') return undefined;
  throw new InvalidMessageError(
    `the body is not valid JSON${describeSyntaxFault(text)}; for other bodies set codec: 'text', 'bytes' or 'auto'`,
  );
}

/** The pattern of Nest's event envelope: exactly `pattern` and `data`, so that a device's own keys are left alone. */
function patternOf(value: unknown): string | undefined {
  const envelope = value as { pattern?: unknown; data?: unknown } | null | undefined;
  if (envelope?.pattern === undefined || envelope.data === undefined) return undefined;
  return Object.keys(envelope).length === 2 ? patternText(envelope.pattern) : undefined;
}

/** The pattern that a body names, if it is Nest's envelope. */
export function envelopePattern(body: Buffer): string | undefined {
  try {
    return patternOf(readJson(body, () => undefined));
  } catch {
    return undefined;
  }
}

function decodeJson(body: Buffer, context: DecodeContext): unknown {
  return unwrap(readJson(body, emptyOrInvalid), context);
}

function decodeJsonOrText(body: Buffer, context: DecodeContext): unknown {
  return unwrap(
    readJson(body, (text) => text),
    context,
  );
}

function unwrap(value: unknown, context: DecodeContext): unknown {
  const pattern = patternOf(value);
  return pattern !== undefined && pattern === context.address ? (value as { data: unknown }).data : value;
}

function encodeBare(data: unknown): Uint8Array | string {
  if (typeof data === 'string' || ArrayBuffer.isView(data)) return data as Uint8Array | string;
  if (isAnyArrayBuffer(data)) return new Uint8Array(data);
  if (data === undefined) return '';
  const json = JSON.stringify(data) as string | undefined;
  if (json === undefined) throw new TypeError(`a ${typeof data} has no JSON form`);
  return json;
}

export const CODECS: Readonly<Record<CodecName, Codec>> = {
  json: { decode: decodeJson, encode: encodeBare },
  auto: { decode: decodeJsonOrText, encode: encodeBare },
  text: { decode: decodeText, encode: encodeBare },
  bytes: { decode: (body) => body, encode: encodeBare },
  nest: { decode: decodeJson, encode: (data, pattern) => JSON.stringify({ pattern, data: data ?? null }) },
};

export function encodeBody(codec: Partial<Codec>, data: unknown, pattern: Pattern): Buffer {
  if (!codec.encode) throw new TypeError("option 'codec' has no encode function");
  const body = codec.encode(data, pattern);
  return typeof body === 'string' ? Buffer.from(body) : Buffer.from(body.buffer, body.byteOffset, body.byteLength);
}
