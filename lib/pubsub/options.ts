import { z } from 'zod';
import { type Duration, parseDuration } from '../core/duration.js';
import { ConfigurationError } from '../core/errors.js';
import type {
  HandlerIdentity,
  HandlerOptions,
  HandlerSettings,
  ServerOptions,
} from '../core/options/handler-options.js';
import {
  checkOptions,
  countOption,
  flagOption,
  handlerShape,
  moduleShape,
  option,
  positiveDurationOption,
  textOption,
} from '../core/options/schemas.js';
import type { PublisherOptions } from '../nest/publisher.js';
import type { ModuleSettings } from '../core/transport.js';
import {
  readSharedStore,
  type SharedRetryStore,
  type StoreLimitOptions,
  type StoreLimits,
  storeLimitsShape,
} from '../store/options.js';
import type { PubSubDelivery } from './pubsub.delivery.js';
import { setupSchema } from './setup-schema.js';
import type { SubscriptionSetup } from './subscription-setup.js';

/** Options of one handler. On the module, each is the default for its handlers. */
export interface PubSubHandlerDefaults extends HandlerOptions<PubSubDelivery> {
  /** How long a delivery may wait for, or be in, its handler; and without a store, the longest `retryAfter`. Default 1 h. */
  maxLease?: Duration;
  /** The length of one lease extension, from 10 s to 600 s. Default 60 s. */
  ackExtension?: Duration;
  /** Unsettled deliveries of the subscription, held ones included. At the limit intake pauses. Default 1000. */
  maxOutstanding?: number;
  /** The same for the bodies that are in memory. Default 100 MiB. */
  maxOutstandingBytes?: number;
  /** Holds allowed on top of `maxOutstanding`. Default 10,000, or 0 where `maxOutstanding` is set. */
  extraHeld?: number;
  /** How many streams share `maxOutstanding`. The service limits each one's throughput. Default 1. */
  streams?: number;
  /** Creates the subscription and its topic if they are missing. Default: they must exist. */
  createWithTopic?: string | SubscriptionSetup;
  /** A subscription that carries many patterns, of which the handler's is one. `false` undoes the module's. */
  routedIn?: string | false;
  /** The attribute that names a message's route. Without it, Nest's envelope does. Default `'pattern'`. */
  routeBy?: string;
}

export interface PubSubHandlerOverrides extends PubSubHandlerDefaults {
  /** The real subscription, short or full, in place of the pattern or `routedIn`. */
  subscription?: string;
}

export interface PubSubHandlerOptions extends PubSubHandlerOverrides, HandlerIdentity {}

/** Passed on to the `PubSub` constructor of `@google-cloud/pubsub`. */
export interface GoogleClientOptions {
  projectId?: string;
  credentials?: object;
  keyFilename?: string;
  keyFile?: string;
  apiKey?: string;
  auth?: object;
  authClient?: object;
  clientOptions?: object;
  scopes?: string | string[];
  universeDomain?: string;
  apiEndpoint?: string;
  servicePath?: string;
  port?: string | number;
  sslCreds?: object;
  emulatorMode?: boolean;
  [channelOption: `grpc.${string}` | `grpc-node.${string}`]: string | number | undefined;
}

export interface PubSubOptions
  extends
    GoogleClientOptions,
    PubSubHandlerDefaults,
    ServerOptions<PubSubHandlerOverrides>,
    PublisherOptions,
    StoreLimitOptions {
  /** Keeps long delays, and dead letters that have no topic. Default: none. */
  retryStore?: SharedRetryStore;
  /** How long start-up waits for the service before it fails. Default 15 s. */
  connectTimeout?: Duration;
}

export interface PubSubSettings extends ModuleSettings, StoreLimits {
  readonly retryStore?: SharedRetryStore;
  readonly clientOptions: Readonly<Record<string, unknown>>;
  readonly connectTimeout: number;
  readonly routeBy: string;
}

export interface FlowLimits {
  readonly maxOutstanding: number;
  readonly maxOutstandingBytes: number;
  readonly extraHeld: number;
  readonly streams: number;
}

export interface PubSubHandlerSettings extends HandlerSettings, FlowLimits {
  /** Short or full, as the user gave it. */
  readonly subscription: string;
  readonly isRouted: boolean;
  readonly routeBy: string;
  readonly maxLease: number;
  readonly ackExtension: number;
  readonly createWithTopic?: SubscriptionSetup;
}

const objectOption = option('an object', (value) => (typeof value === 'object' && value !== null ? value : undefined));

const setupOption = z.union([textOption.transform((topic) => ({ topic })), setupSchema]);

const defaultsShape = {
  ...handlerShape,
  maxLease: positiveDurationOption.default(3_600_000),
  ackExtension: option("a duration from '10s' to '600s'", (value) => {
    const duration = parseDuration(value) ?? 0;
    return duration >= 10_000 && duration <= 600_000 ? Math.ceil(duration / 1000) * 1000 : undefined;
  }).default(60_000),
  maxOutstanding: countOption().optional(),
  maxOutstandingBytes: countOption().default(100 * 1024 * 1024),
  extraHeld: countOption(0).optional(),
  streams: countOption(1, 100).default(1),
  createWithTopic: setupOption.optional(),
  routedIn: option("a subscription's name, or false", (value) =>
    value === false || (typeof value === 'string' && value !== '') ? value : undefined,
  ).optional(),
  routeBy: textOption.default('pattern'),
};

const clientShape = {
  projectId: textOption.optional(),
  credentials: objectOption.optional(),
  keyFilename: textOption.optional(),
  keyFile: textOption.optional(),
  apiKey: textOption.optional(),
  auth: objectOption.optional(),
  authClient: objectOption.optional(),
  clientOptions: objectOption.optional(),
  scopes: z.union([textOption, z.array(textOption)]).optional(),
  universeDomain: textOption.optional(),
  apiEndpoint: textOption.optional(),
  servicePath: textOption.optional(),
  port: countOption(1, 65_535).optional(),
  sslCreds: objectOption.optional(),
  emulatorMode: flagOption.optional(),
};

const optionsShape = {
  ...clientShape,
  ...defaultsShape,
  ...moduleShape,
  ...storeLimitsShape,
  retryStore: option('new RedisRetryStore(client) or new PostgresRetryStore(pool)', readSharedStore).optional(),
  connectTimeout: positiveDurationOption.default(15_000),
};

export const HANDLER_KEYS: readonly string[] = Object.keys(defaultsShape);

const isChannelOption = ([key]: [string, unknown]): boolean => /^grpc(-node)?\./.test(key);

/** The settings of a module, server or publisher. `owner` names it in an error. */
export function checkPubSubOptions(options: PubSubOptions = {}, owner = 'PubSubModule'): PubSubSettings {
  const isObject = typeof options === 'object' && options !== null;
  const entries = isObject ? Object.entries(options) : [];
  const named = isObject ? Object.fromEntries(entries.filter((entry) => !isChannelOption(entry))) : options;
  const settings = checkOptions(optionsShape, named, { of: owner });
  const client = Object.entries(settings).filter(([key, value]) => key in clientShape && value !== undefined);
  return { ...settings, clientOptions: Object.fromEntries([...client, ...entries.filter(isChannelOption)]) };
}

export function checkHandlerOptions(
  options: Readonly<Record<string, unknown>>,
  { name, pattern }: { name: string; pattern: string },
  { retryStore }: { retryStore?: unknown } = {},
): PubSubHandlerSettings {
  const shape = { ...defaultsShape, subscription: textOption.optional() };
  const { routedIn, ...checked } = checkOptions(shape, options, { handler: name });
  if (checked.maxAttempts !== undefined && checked.deadLetterTopic === undefined && !retryStore) {
    throw new ConfigurationError(
      `option 'maxAttempts' is ${checked.maxAttempts}, and the last attempt has nowhere to go: set 'deadLetterTopic', or a 'retryStore' on the module.`,
      name,
    );
  }
  return {
    ...checked,
    subscription: checked.subscription ?? (routedIn || pattern),
    isRouted: !!routedIn,
    maxDelay: checked.maxLease,
    maxOutstanding: checked.maxOutstanding ?? 1000,
    extraHeld: checked.extraHeld ?? (checked.maxOutstanding === undefined ? 10_000 : 0),
  };
}
