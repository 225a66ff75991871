import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { checkMqttOptions } from '../../lib/mqtt/options.js';
import { RetainedStore } from '../../lib/mqtt/retained-store/retained-store.js';
import { letter, many, replica } from '../store/support.js';
import { type DatabaseName, INSTALLED_DATABASES, startDatabase } from '../support/databases.js';
import { payloadOf } from './bodies.js';
import { withMosquitto } from './brokers.js';
import { feedMqtt } from './mqtt-feeder.js';
import { startPubSubFeeder } from './pubsub-feeder.js';
import { medians, type Result, runSubject } from './subject-process.js';

interface Figure {
  title: string;
  /** A usual size; it is measured at ten times that too. */
  size: number;
  measure(size: number): Promise<Result>;
  show(result: Result): string;
}

const payload = payloadOf(100);
const patterns = ['readings'];
const STORES = ['retained', ...INSTALLED_DATABASES, 'memory'];

const databaseFor = (store: string) =>
  INSTALLED_DATABASES.includes(store as DatabaseName) ? startDatabase(store as DatabaseName) : undefined;

async function onMqtt(store: string, job: { count: number; warmUp?: number; [key: string]: unknown }, isFed = true) {
  const database = await databaseFor(store);
  return withMosquitto(({ url, port }) =>
    runSubject('nest12', 'retries', { ...job, url, patterns, payload, store, storeUrl: database?.url }, async () => {
      if (isFed) await feedMqtt(port, patterns, payload, 1, job.count + (job.warmUp ?? 0));
    }),
  ).finally(() => database?.stop());
}

/** On a stock Mosquitto, whose queue of 1,000 makes the retained store read in pages. */
async function recover(store: string, count: number): Promise<Result> {
  const database = await databaseFor(store);
  return withMosquitto(async ({ url, port }) => {
    const job = { url, patterns, count, storeUrl: database?.url };
    await runSubject('nest12', 'recovery', { ...job, phase: 'park' }, () =>
      feedMqtt(port, patterns, payload, 1, count, 15_000),
    );
    return runSubject('nest12', 'recovery', job);
  }, []).finally(() => database?.stop());
}

/** The whole of `dead list --json`, from its start to its exit. */
function listShelf(count: number): Promise<Result> {
  return withMosquitto(async ({ url }) => {
    const { shelve, close } = await replica(() => new RetainedStore(checkMqttOptions({ url }).endpoint), {
      prefix: 'bench',
    });
    await shelve(...many(count, () => letter()));
    await close();
    const startedAt = performance.now();
    const args = ['dist/esm/cli/main.js', 'dead', 'list', '--json', '--url', url, '--store-prefix', 'bench'];
    const { stdout } = await promisify(execFile)(process.execPath, args, { maxBuffer: 1 << 28 });
    assert.equal(JSON.parse(stdout).length, count);
    return { seconds: (performance.now() - startedAt) / 1000 };
  }, []);
}

async function holdOnPubSub(count: number): Promise<Result> {
  const feeder = await startPubSubFeeder(JSON.stringify(payload), count);
  const job = { broker: 'pubsub', measure: 'memory', host: feeder.host, patterns, count };
  return runSubject('nest12', 'retries', job).finally(feeder.stop);
}

async function onLocalPubSub(job: { count: number; warmUp: number; measure: string }): Promise<Result> {
  const local = await startLocalBrokers({ mqtt: false });
  const full = { ...job, broker: 'pubsub', host: local.pubsubHost, patterns, payload, createWithTopic: 'readings' };
  return runSubject('nest12', 'retries', full).finally(() => local.close());
}

const showCost = ({ cpu, rate }: Result) => `${cpu.toFixed(0)} µs, ${(rate / 1000).toFixed(1)}k/s`;
const showBytes = ({ bytes }: Result) => `${Math.round(bytes)} bytes`;
const showTimes = ({ min, p50, p99 }: Result) =>
  `min ${min.toFixed(1)}, p50 ${p50.toFixed(1)}, p99 ${p99.toFixed(1)} ms`;

const FIGURES: Figure[] = [
  ...STORES.map((store): Figure => ({
    title: `A message with one retry, MQTT, ${store} store`,
    size: 5000,
    measure: (count) => onMqtt(store, { measure: 'cost', count, warmUp: 5000 }),
    show: showCost,
  })),
  {
    title: 'A message with one retry and its publish, local Pub/Sub',
    size: 5000,
    measure: (count) => onLocalPubSub({ measure: 'cost', count, warmUp: 5000 }),
    show: showCost,
  },
  ...STORES.map((store): Figure => ({
    title: `Lateness of waiting retries that fall due at 5,000/s, ${store} store`,
    size: 10_000,
    measure: (count) => onMqtt(store, { measure: 'lateness', count, perSecond: 5000, fillTime: 2000 + count / 8 }),
    show: showTimes,
  })),
  { title: 'Memory for each Pub/Sub hold', size: 10_000, measure: holdOnPubSub, show: showBytes },
  {
    title: 'Memory for each waiting MQTT retry',
    size: 10_000,
    measure: (count) => onMqtt('retained', { measure: 'memory', count }),
    show: showBytes,
  },
  ...STORES.slice(0, -1).map((store): Figure => ({
    title: `Recovery after SIGKILL, ${store} store`,
    size: 10_000,
    measure: (count) => recover(store, count),
    show: ({ seconds, megabytes }) => `${seconds.toFixed(2)} s, ${megabytes.toFixed(0)} MB`,
  })),
  { title: '`dead list` on a shelf', size: 1000, measure: listShelf, show: ({ seconds }) => `${seconds.toFixed(2)} s` },
  {
    title: 'Latency from publish to handler at a low rate, MQTT',
    size: 20,
    measure: (count) => onMqtt('retained', { measure: 'latency', count, warmUp: 20 }, false),
    show: showTimes,
  },
  {
    title: 'Latency from publish to handler at a low rate, local Pub/Sub',
    size: 20,
    measure: (count) => onLocalPubSub({ measure: 'latency', count, warmUp: 20 }),
    show: showTimes,
  },
  {
    title: '`TestApp.start`, by handlers',
    size: 20,
    measure: (count) =>
      runSubject('nest12', 'test-app', { patterns: Array.from({ length: count }, (_, n) => `t/${n}/+`) }),
    show: ({ first, later }) => `${first.toFixed(0)} ms, then ${later.toFixed(0)} ms`,
  },
];

export async function ownFigures(isWanted: (title: string) => boolean, rounds: number): Promise<void> {
  const figures = FIGURES.filter(({ title }) => isWanted(title));
  if (figures.length > 0) console.log('\n| Work | Size | At that size | At ten times it |\n|---|---|---|---|');
  for (const figure of figures) {
    const cells: string[] = [];
    for (const size of [figure.size, 10 * figure.size]) {
      const results: Result[] = [];
      while (results.length < rounds) results.push(await figure.measure(size));
      cells.push(figure.show(medians(results)));
    }
    console.log(`| ${figure.title} | ${figure.size.toLocaleString('en')} | ${cells.join(' | ')} |`);
  }
}
