import { parseArgs } from 'node:util';
import { describeError } from '../core/errors.js';

export const HELP = `Looks at and acts on what a nestjs-outcomes service has waiting or dead.

A service's retry store
  nestjs-outcomes waiting list              The retries that wait for their time
  nestjs-outcomes waiting run ID|--all      Make retries due now
  nestjs-outcomes waiting purge ID|--all    Delete retries for good (asks first)
  nestjs-outcomes dead list                 The dead letters on the shelf
  nestjs-outcomes dead show ID              One letter, with its headers and body
  nestjs-outcomes dead replay ID|--all      Give letters back to their handler, as first attempts
  nestjs-outcomes dead purge ID|--all       Delete letters for good (asks first)

  --service NAME        On MQTT the group, or else the client id; on Pub/Sub the subscription
  --subscription NAME   In place of --service, where an MQTT service has the same name
  --redis URL           Where the service uses RedisRetryStore     [REDIS_URL, with --redis env]
  --postgres URL        Where it uses PostgresRetryStore           [DATABASE_URL, with --postgres env]
  --table NAME          With --postgres, where the service sets table
  --key-prefix TEXT     With --redis, where the service's client has a keyPrefix
  --handler NAME        Only this handler's

MQTT
  nestjs-outcomes drain CLIENT_ID           Hand a retired client id's messages to the service (asks first)

  --url URL             The broker, such as mqtts://host           [MQTT_URL]
  --store-prefix TOPIC  In place of --service, where the service sets storePrefix
  --filter FILTER       For drain: a filter that the session has; may be repeated
  --username NAME       [MQTT_USERNAME]; the password comes from MQTT_PASSWORD
  --ca, --cert, --key   Files for TLS
  --protocol-version N  5, or 4 for MQTT 3.1.1

A Pub/Sub dead-letter topic
  nestjs-outcomes dead replay --all --subscription NAME --topic NAME [--project ID]
      Moves a dead-letter subscription's messages to a topic, with Google's default credentials.

All
  --json                Print JSON
  --yes                 Do not ask
  --help

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 no such service, record or session, 4 not confirmed.`;

export class UsageError extends Error {}

const TEXT = { type: 'string' } as const;
const FLAG = { type: 'boolean' } as const;
const OPTIONS = {
  url: TEXT,
  service: TEXT,
  'store-prefix': TEXT,
  redis: TEXT,
  'key-prefix': TEXT,
  postgres: TEXT,
  table: TEXT,
  handler: TEXT,
  filter: { type: 'string', multiple: true },
  username: TEXT,
  ca: TEXT,
  cert: TEXT,
  key: TEXT,
  'protocol-version': TEXT,
  subscription: TEXT,
  topic: TEXT,
  project: TEXT,
  all: FLAG,
  json: FLAG,
  yes: { type: 'boolean', short: 'y' },
  help: { type: 'boolean', short: 'h' },
} as const;

export type Flags = ReturnType<typeof parseArgs<{ options: typeof OPTIONS }>>['values'];
export type Command =
  'help' | `waiting ${'list' | 'run' | 'purge'}` | `dead ${'list' | 'show' | 'replay' | 'purge'}` | 'drain';

export interface Invocation {
  readonly command: Command;
  /** A record's id, 'all', or a client id. */
  readonly target: string;
  readonly flags: Flags;
}

export function parseInvocation(args: string[]): Invocation {
  let flags: Flags;
  let words: string[];
  try {
    ({ values: flags, positionals: words } = parseArgs({ args, options: OPTIONS, allowPositionals: true }));
  } catch (error) {
    throw new UsageError(describeError(error));
  }
  if (flags.help || args.length === 0) return { command: 'help', target: '', flags };
  const command = words.splice(0, words[0] === 'drain' ? 1 : 2).join(' ');
  const [target = 'all'] = words;
  const demand = (isMet: boolean, what: string): Invocation => {
    if (!isMet) throw new UsageError(`'${command}' takes ${what}.`);
    return { command: command as Command, target, flags };
  };
  switch (command) {
    case 'waiting list':
    case 'dead list':
      return demand(words.length === 0, 'no more words');
    case 'dead show':
    case 'drain':
      return demand(words.length === 1, 'one id');
    case 'waiting run':
    case 'waiting purge':
    case 'dead replay':
    case 'dead purge':
      return demand(flags.all ? words.length === 0 : words.length === 1 && target !== 'all', 'either one id or --all');
    default:
      throw new UsageError(`There is no command '${command}'.`);
  }
}
