import { parseArgs } from 'node:util';
import { parseDuration } from '../../lib/core/duration.js';
import { findPostgres } from '../support/postgres.js';
import { findRedis } from '../support/redis.js';
import { type BrokerName, BROKERS } from './brokers/index.js';
import { FAULT_KINDS } from './history.js';
import type { Scenario } from './scenario.js';

const BROKER_NAMES = Object.keys(BROKERS) as BrokerName[];
const STORES = ['default', 'redis', 'postgres'] as const;

export const USAGE = `Usage: npm run test:faults -- [options]

Without --broker it makes a short run on the local brokers and Mosquitto, and on a transport that acks first.

  --broker NAME          ${BROKER_NAMES.join(', ')}
  --store NAME           ${STORES.join(', ')}; the default is the retained store on MQTT, and none on Pub/Sub
  --seed N               decides the faults and the delays (1)
  --messages N           (3000)
  --replicas N           (3)
  --faults N             (5)
  --kinds A,B            ${FAULT_KINDS.join(', ')} (all that the broker has)
  --rate N               messages published in a second (500)
  --longest-delay TIME   of a retry (12s)
  --longest-outage TIME  of a process, a connection or the broker (2s)
  --lease TIME           Pub/Sub's ackExtension (10s)
  --acks-first           breaks the transport on purpose; the run passes if the loss is caught
  --keep                 keeps the history and the logs of a run that passes, too`;

const OPTIONS = {
  broker: { type: 'string' },
  store: { type: 'string' },
  seed: { type: 'string', default: '1' },
  messages: { type: 'string', default: '3000' },
  replicas: { type: 'string', default: '3' },
  faults: { type: 'string', default: '5' },
  kinds: { type: 'string' },
  rate: { type: 'string', default: '500' },
  'longest-delay': { type: 'string', default: '12s' },
  'longest-outage': { type: 'string', default: '2s' },
  lease: { type: 'string', default: '10s' },
  'acks-first': { type: 'boolean', default: false },
  keep: { type: 'boolean', default: false },
  help: { type: 'boolean', default: false },
} as const;

/** A replica may take a minute to adopt another's records. */
const PATIENCE = 90_000;
/**
 * Google's emulator goes on giving a share to each stream whose connection has died, so a message may need many leases
 * to reach a live one. That makes the length of a run a matter of chance, so it runs only when asked for.
 */
const PATIENCE_ON_EMULATOR = 300_000;
/** What a killed process kept in memory is not worth waiting for. */
const PATIENCE_WHEN_BROKEN = 3000;

export interface Request {
  readonly scenarios: Scenario[];
  readonly skipped: string[];
  readonly keep: boolean;
  readonly help: boolean;
}

export function readArguments(args: string[]): Request {
  const { values } = parseArgs({ args, options: OPTIONS });
  const count = (name: 'seed' | 'messages' | 'replicas' | 'faults' | 'rate', least: number): number => {
    const value = Number(values[name]);
    return Number.isSafeInteger(value) && value >= least ? value : refuse(name, `a whole number from ${least}`);
  };
  const time = (name: 'longest-delay' | 'longest-outage' | 'lease'): number =>
    parseDuration(values[name]) ?? refuse(name, 'a duration such as 10s');
  const kinds = values.kinds?.split(',').map((kind) => oneOf('kinds', kind, FAULT_KINDS));
  const store = values.store === undefined ? undefined : oneOf('store', values.store, STORES);

  const scenarioOn = (broker: BrokerName, store: Scenario['store'] = 'default', acksFirst = values['acks-first']) => {
    const possible = (kinds ?? FAULT_KINDS).filter((kind) => kind !== 'broker-restart' || BROKERS[broker].canRestart);
    if (possible.length === 0) refuse('kinds', `a fault that ${broker} has`);
    return {
      broker,
      store,
      seed: count('seed', 0),
      messages: count('messages', 1),
      replicas: count('replicas', 1),
      faults: count('faults', 0),
      kinds: possible,
      rate: count('rate', 1),
      longestDelay: time('longest-delay'),
      longestOutage: time('longest-outage'),
      lease: time('lease'),
      patience: acksFirst ? PATIENCE_WHEN_BROKEN : broker === 'emulator' ? PATIENCE_ON_EMULATOR : PATIENCE,
      acksFirst,
    } satisfies Scenario;
  };
  const { keep, help } = values;
  if (values.broker !== undefined) {
    return { scenarios: [scenarioOn(oneOf('broker', values.broker, BROKER_NAMES), store)], skipped: [], keep, help };
  }

  const usual = BROKER_NAMES.filter((name) => name !== 'emulator');
  const installed = usual.filter((name) => BROKERS[name].isInstalled);
  const databases = [
    ['redis', findRedis(), BROKERS.mosquitto.isInstalled ? 'mosquitto' : 'local-mqtt'],
    ['postgres', findPostgres(), 'local-pubsub'],
  ] as const;
  const broken = (broker: BrokerName): Scenario => ({
    ...scenarioOn(broker, 'default', true),
    messages: 1000,
    faults: 1,
    kinds: ['sigkill'],
    longestDelay: 3000,
  });
  const scenarios = [
    ...installed.map((name) => scenarioOn(name, store)),
    ...databases.filter(([, found]) => found && !store).map(([name, , broker]) => scenarioOn(broker, name)),
    broken('local-mqtt'),
    broken('local-pubsub'),
  ];
  const skipped = [
    ...usual.filter((name) => !installed.includes(name)),
    ...databases.filter(([, found]) => !found).map(([name]) => name),
  ];
  return { scenarios, skipped, keep, help };
}

function oneOf<Name extends string>(option: string, value: string, names: readonly Name[]): Name {
  return names.find((name) => name === value) ?? refuse(option, `one of ${names.join(', ')}`);
}

function refuse(option: string, wanted: string): never {
  throw new Error(`--${option} takes ${wanted}.`);
}
