import { inspect } from 'node:util';
import { isAsyncFunction } from 'node:util/types';
import { z } from 'zod';
import { type Codec, CODECS } from '../codec.js';
import { DURATION_FORMS, parseDuration } from '../duration.js';
import { ConfigurationError } from '../errors.js';
import type { BackoffFunction, ErrorMapper, OrderBy } from './handler-options.js';
import { DEFAULT_BACKOFF } from '../policy.js';
import { safeText } from '../safe-text.js';

/** An option that `read` turns into its setting, or into undefined if it is not what `expected` says. */
export function option<T>(expected: string, read: (value: unknown) => T | undefined): z.ZodType<T> {
  return z.unknown().transform((value, context) => {
    const setting = read(value);
    if (setting !== undefined) return setting;
    context.addIssue({ code: 'custom', message: `give ${expected}` });
    return z.NEVER;
  });
}

/** Takes digits as text too, since configuration comes from the environment. */
export function numberOption(expected: string, accepts: (value: number) => boolean): z.ZodType<number> {
  return option(expected, (value) => {
    const number = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
    return typeof number === 'number' && Number.isFinite(number) && accepts(number) ? number : undefined;
  });
}

export function countOption(min = 1, max = Infinity): z.ZodType<number> {
  const range = max === Infinity ? `of ${min} or more` : `from ${min} to ${max}`;
  return numberOption(`a whole number ${range}`, (value) => Number.isInteger(value) && value >= min && value <= max);
}

export function functionOption<F>(): z.ZodType<F> {
  return option('a function', (value) => (typeof value === 'function' ? (value as F) : undefined));
}

const durationOption = option(DURATION_FORMS, parseDuration);
export const positiveDurationOption = option(
  "a duration above zero, such as '30s'",
  (value) => parseDuration(value) || undefined,
);
export const textOption = option('text that is not empty', (value) =>
  typeof value === 'string' && value !== '' ? value : undefined,
);

/** Takes text too, since configuration comes from the environment. */
export function readFlag(value: unknown): boolean | undefined {
  if (value === true || value === 'true') return true;
  return value === false || value === 'false' ? false : undefined;
}

export const flagOption = option('true or false', readFlag);

const CODEC_NAMES = "'json', 'auto', 'text', 'bytes', 'nest'";

function readCodec(value: unknown): Partial<Codec> | undefined {
  if (typeof value === 'string') return Object.hasOwn(CODECS, value) ? CODECS[value as keyof typeof CODECS] : undefined;
  const codec = value as Partial<Codec> | null;
  return typeof codec?.decode === 'function' || typeof codec?.encode === 'function' ? codec : undefined;
}

const decoderOption = option(
  `${CODEC_NAMES}, or an object with decode that is not async (for that, use 'bytes' and a pipe)`,
  (value) => {
    const codec = readCodec(value);
    const isUsable = typeof codec?.decode === 'function' && !isAsyncFunction(codec.decode);
    return isUsable ? (codec as Pick<Codec, 'decode'>) : undefined;
  },
);

const backoffObject = z
  .strictObject({
    initial: positiveDurationOption.optional(),
    max: positiveDurationOption.default(DEFAULT_BACKOFF.max),
    factor: numberOption('a number of 1 or more', (value) => value >= 1).default(DEFAULT_BACKOFF.factor),
    jitter: numberOption('a number from 0 to 1', (value) => value >= 0 && value <= 1).default(DEFAULT_BACKOFF.jitter),
  })
  .refine(({ initial = 0, max }) => initial <= max, { path: ['max'], message: "give one of at least 'initial'" });

/** The schemas of `HandlerOptions`. A transport adds its own. */
export const handlerShape = {
  concurrency: countOption().default(100),
  backoff: z.union([backoffObject, functionOption<BackoffFunction>()]).prefault({}),
  maxAttempts: countOption().optional(),
  deadLetterTopic: textOption.optional(),
  onError: functionOption<ErrorMapper>().optional(),
  onInvalid: functionOption<ErrorMapper>().optional(),
  timeout: option("a duration above zero, such as '30s', or false for none", (value) =>
    value === false ? value : parseDuration(value) || undefined,
  ).optional(),
  codec: decoderOption.default(CODECS.json),
  orderBy: functionOption<OrderBy>().optional(),
  maxPayloadBytes: countOption().default(16 * 1024 * 1024),
};

/** The schemas of `ServerOptions` and `PublisherOptions`, which share a module's options with a transport's own. */
export const moduleShape = {
  handlers: z.record(z.string(), z.record(z.string(), z.unknown())).default({}),
  codec: option(`${CODEC_NAMES}, or an object with decode, encode or both`, readCodec).default(CODECS.json),
  shutdownTimeout: durationOption.default(25_000),
  publishTimeout: positiveDurationOption.default(60_000),
  maxQueuedPublishes: countOption().default(100_000),
  maxQueuedPublishBytes: countOption().default(256 * 1024 * 1024),
};

const SECRET = /url|password|credentials|key|pfx|passphrase|auth|token|cert|will|headers/i;

/**
 * The settings for `options`, or a `ConfigurationError` that names the option, its value and the fix.
 * `owner` is a handler's name, or the class that takes the options.
 */
export function checkOptions<Shape extends z.ZodRawShape>(
  shape: Shape,
  options: unknown,
  owner: { handler: string } | { of: string },
): z.output<z.ZodObject<Shape>> {
  const result = z.strictObject(shape).safeParse(options);
  if (result.success) return result.data;
  const known = Object.keys(shape).filter((key) => (shape[key] as z.ZodType).description !== 'refused');
  const faults = result.error.issues.map((issue) => explain(issue, options, known)).join(' ');
  throw 'handler' in owner
    ? new ConfigurationError(faults, owner.handler)
    : new ConfigurationError(`${owner.of}: ${faults}`);
}

function explain(issue: z.core.$ZodIssue, options: unknown, known: string[]): string {
  if (issue.code === 'invalid_union') {
    // The branch that got inside the value is the one that the user meant.
    const inner = issue.errors.flat().find(({ path, code }) => path.length > 0 || code === 'unrecognized_keys');
    if (inner) return explain({ ...inner, path: [...issue.path, ...inner.path] }, options, known);
  }
  if (issue.code === 'unrecognized_keys') {
    const keys = issue.keys.map((key) => `'${[...issue.path, key].join('.')}'`).join(', ');
    return `unknown option ${keys}: ${issue.path.length === 0 ? `use one of ${known.join(', ')}` : 'check its spelling'}.`;
  }
  const fix =
    issue.code === 'invalid_union' ? issue.errors.map(([first]) => first.message).join(', or ') : issue.message;
  if (issue.path.length === 0) return `the options are not valid: ${fix}.`;
  const name = issue.path.join('.');
  const value = issue.path.reduce<unknown>((parent, key) => (parent as Record<PropertyKey, unknown>)?.[key], options);
  if (value === undefined) return `option '${name}' is missing: ${fix}.`;
  const text = inspect(value, { depth: 0, breakLength: Infinity });
  // A URL or an object of settings can hold a credential under any option.
  const shown = SECRET.test(name) || /:\/\/|password/i.test(text) ? 'not valid' : safeText(text);
  return `option '${name}' is ${shown}: ${fix}.`;
}
