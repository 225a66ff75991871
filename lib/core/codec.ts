import { isAnyArrayBuffer } from 'node:util/types';
import type { Delivery } from './delivery.js';
import { InvalidMessageError } from './errors.js';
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

export type CodecName = 'json' | 'text' | 'bytes' | 'nest';

/** Validation and serialisation recurse, and would overflow the stack on every retry. */
const MAX_JSON_DEPTH = 1000;

const utf8 = new TextDecoder('utf-8', { fatal: true });

function decodeText(body: Buffer): string {
  try {
    return utf8.decode(body);
  } catch {
    throw new InvalidMessageError("the body is not UTF-8 text; set codec: 'bytes' to get it as it is");
  }
}

function parseJson(body: Buffer): unknown {
  const text = decodeText(body);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    if (text.trim() === '') return undefined;
    // The parser's own message quotes the body, which must stay out of logs.
    const position = / at position \d+/.exec((error as Error).message)?.[0] ?? '';
    throw new InvalidMessageError(
      `the body is not valid JSON${position}; for other bodies set codec: 'text' or 'bytes'`,
    );
  }
  if (mayNestTooDeep(text) && isDeeperThan(value, MAX_JSON_DEPTH)) {
    throw new InvalidMessageError(
      `the body is JSON nested more than ${MAX_JSON_DEPTH} levels deep; set codec: 'text' to parse it yourself`,
    );
  }
  return value;
}

/** Counting brackets is far cheaper than a walk, and few bodies have enough of them. */
function mayNestTooDeep(text: string): boolean {
  if (text.length <= 2 * MAX_JSON_DEPTH) return false;
  let count = 0;
  for (const bracket of '{[') {
    for (let at = text.indexOf(bracket); at >= 0; at = text.indexOf(bracket, at + 1)) {
      if (++count > MAX_JSON_DEPTH) return true;
    }
  }
  return false;
}

function isDeeperThan(value: unknown, levels: number): boolean {
  if (typeof value !== 'object' || value === null) return false;
  if (levels === 0) return true;
  for (const child of Array.isArray(value) ? value : Object.values(value)) {
    if (typeof child === 'object' && isDeeperThan(child, levels - 1)) return true;
  }
  return false;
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
    return patternOf(parseJson(body));
  } catch {
    return undefined;
  }
}

function decodeJson(body: Buffer, context: DecodeContext): unknown {
  const value = parseJson(body);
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
  text: { decode: decodeText, encode: encodeBare },
  bytes: { decode: (body) => body, encode: encodeBare },
  nest: { decode: decodeJson, encode: (data, pattern) => JSON.stringify({ pattern, data: data ?? null }) },
};

export function encodeBody(codec: Codec, data: unknown, pattern: Pattern): Buffer {
  const body = codec.encode(data, pattern);
  return typeof body === 'string' ? Buffer.from(body) : Buffer.from(body.buffer, body.byteOffset, body.byteLength);
}
