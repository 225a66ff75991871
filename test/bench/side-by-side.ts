import { payloadOf } from './bodies.js';
import { withMosquitto } from './brokers.js';
import { feedMqtt } from './mqtt-feeder.js';
import { startPubSubFeeder } from './pubsub-feeder.js';
import { type Environment, medians, type Result, runSubject } from './subject-process.js';

interface Row {
  broker: 'pubsub' | 'mqtt';
  work: 'consume' | 'publish';
  /** The peer's CPU over ours. */
  target: number;
  variant?: string;
  bytes?: number;
  qos?: 0 | 1;
  wildcards?: number;
  environment?: Environment;
  interceptor?: boolean;
  pipe?: boolean;
}

const MAIN: Row[] = [
  { broker: 'pubsub', work: 'consume', target: 3 },
  { broker: 'mqtt', work: 'consume', target: 2 },
  { broker: 'mqtt', work: 'consume', target: 8, variant: '200 wildcard handlers', wildcards: 200 },
  { broker: 'pubsub', work: 'publish', target: 3 },
  { broker: 'mqtt', work: 'publish', target: 1.2 },
];
const plain = MAIN.filter(({ variant }) => !variant);
const consuming = plain.filter(({ work }) => work === 'consume');
const ROWS: Row[] = [
  ...MAIN,
  ...plain.map((row) => ({ ...row, target: 1, variant: '4 KB', bytes: 4096 })),
  { broker: 'mqtt', work: 'consume', target: 1, variant: 'QoS 0', qos: 0 },
  ...plain.map((row) => ({ ...row, target: 1, variant: 'Nest 11', environment: 'nest11' as const })),
  ...consuming.map((row) => ({ ...row, target: 1, variant: 'with an interceptor', interceptor: true })),
  {
    broker: 'mqtt',
    work: 'consume',
    target: 1,
    variant: 'with an interceptor, Nest 11',
    interceptor: true,
    environment: 'nest11',
  },
  ...consuming.map((row) => ({ ...row, target: 1, variant: 'with ValidationPipe', pipe: true })),
  {
    broker: 'mqtt',
    work: 'consume',
    target: 1,
    variant: 'with ValidationPipe, Nest 11',
    pipe: true,
    environment: 'nest11',
  },
];
const SUBJECTS = ['ours', 'peer', 'raw'] as const;

const titleOf = ({ broker, work, variant }: Row) =>
  `${broker === 'mqtt' ? 'MQTT' : 'Pub/Sub'} ${work}${variant ? `, ${variant}` : ''}`;

async function measure(row: Row, subject: (typeof SUBJECTS)[number]): Promise<Result> {
  const { work, qos = 1, bytes = 100, wildcards, environment = 'nest12', interceptor, pipe } = row;
  const count = bytes > 1000 ? 40_000 : 150_000;
  const warmUp = count / 5;
  const payload = payloadOf(bytes);
  const job = { work, subject, qos, count, warmUp, payload, interceptor, pipe };

  if (row.broker === 'pubsub') {
    // The peer needs Nest's envelope, so every subject gets it.
    const feeder = await startPubSubFeeder(JSON.stringify({ pattern: 'readings', data: payload }), count + warmUp);
    const pubsubJob = { ...job, host: feeder.host, patterns: ['readings'], inFlight: 2000 };
    return runSubject(subject === 'peer' ? 'nest10' : environment, 'pubsub', pubsubJob).finally(feeder.stop);
  }
  const lines = Array.from({ length: wildcards ?? 0 }, (_, line) => line);
  const patterns = wildcards ? lines.map((line) => `plant/+/line${line}/#`) : ['meters/readings'];
  const topics = wildcards
    ? Array.from(
        { length: 5003 },
        (_, device) => `plant/site${device % 7}/line${device % wildcards}/device${device}/power`,
      )
    : patterns;
  return withMosquitto(({ url, port }) =>
    runSubject(environment, 'mqtt', { ...job, url, patterns, topic: topics[0], inFlight: 100 }, async () => {
      if (work === 'consume') await feedMqtt(port, topics, payload, qos, count + warmUp);
    }),
  );
}

export async function sideBySide(isWanted: (title: string) => boolean, rounds: number): Promise<void> {
  const rows = ROWS.filter((row) => isWanted(titleOf(row)));
  if (rows.length === 0) return;
  console.log('\n| Work | Ours | Peer | Raw client | Peer ÷ ours | Target |\n|---|---|---|---|---|---|');
  for (const row of rows) {
    const results = SUBJECTS.map((): Result[] => []);
    for (let round = 0; round < rounds; round++) {
      for (const [index, subject] of SUBJECTS.entries()) results[index].push(await measure(row, subject));
    }
    const [ours, peer, raw] = results.map(medians);
    const cells = [ours, peer, raw].map(
      ({ cpu, rate, memory }) => `${cpu.toFixed(1)} µs, ${Math.round(rate / 1000)}k/s, ${Math.round(memory)} MB`,
    );
    const ratio = peer.cpu / ours.cpu;
    console.log(
      `| ${titleOf(row)} | ${cells.join(' | ')} | ${ratio.toFixed(2)} | ${row.target}${ratio < row.target ? ', missed' : ''} |`,
    );
  }
}
