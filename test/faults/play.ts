import { join } from 'node:path';
import { startDatabase } from '../support/databases.js';
import { sleep } from '../support/wait.js';
import { HISTORY_FILE } from './app/settings.js';
import { BROKERS } from './brokers/index.js';
import { check, type Findings } from './checker.js';
import { History } from './history.js';
import { Replica } from './replica.js';
import type { Scenario } from './scenario.js';
import { scheduleFaults } from './schedule.js';
import { strike, type Targets } from './strike.js';
import { Traffic } from './traffic.js';

/** Runs a scenario, and leaves its history and the replicas' logs in `folder`. Rejects if a replica hangs or dies. */
export async function play(scenario: Scenario, folder: string, say: (line: string) => void): Promise<Findings> {
  const { transport, start } = BROKERS[scenario.broker];
  const cleanUps: (() => unknown)[] = [];
  try {
    const history = new History(join(folder, HISTORY_FILE));
    cleanUps.push(() => history.close());
    const broker = await start();
    cleanUps.push(() => broker.close());
    const database = scenario.store === 'default' ? undefined : await startDatabase(scenario.store);
    cleanUps.push(() => database?.stop());
    const replicas = await Promise.all(
      Array.from({ length: scenario.replicas }, (_, replica) =>
        Replica.create({ scenario, transport, replica, folder }, broker.port, database?.url),
      ),
    );
    cleanUps.push(() => Promise.all(replicas.map((replica) => replica.dispose())));

    const targets = { broker, replicas, history };
    await Promise.all(replicas.map((replica) => replica.start()));
    await flowThroughFaults(scenario, targets, say);
    await whenDrained(scenario, targets);
    await Promise.all(replicas.map((replica) => replica.end('SIGTERM')));
    return check(history.read(), transport, database && transport === 'pubsub' ? scenario.longestDelay / 2 : Infinity);
  } finally {
    for (const cleanUp of cleanUps.reverse()) await cleanUp();
  }
}

/** Each fault has an equal share of the messages, and lands in the middle of it. */
async function flowThroughFaults(scenario: Scenario, targets: Targets, say: (line: string) => void): Promise<void> {
  const traffic = new Traffic(targets.broker, targets.history, scenario.rate);
  const share = scenario.messages / scenario.faults;
  for (const [index, fault] of scheduleFaults(scenario).entries()) {
    const struck = sleep((share / 2 / scenario.rate) * 1000).then(() => {
      say(`fault ${index + 1}: ${fault.kind}${fault.kind === 'broker-restart' ? '' : `, replica ${fault.replica}`}`);
      return strike(fault, targets);
    });
    // Neither may outlive the run if the other fails.
    const ends = await Promise.allSettled([traffic.flowUpTo(Math.round(share * (index + 1))), struck]);
    for (const end of ends) if (end.status === 'rejected') throw end.reason;
  }
  await traffic.flowUpTo(scenario.messages);
}

/** Waits until every message is done and its last lease has run out, or until nothing more is to be expected. */
async function whenDrained(scenario: Scenario, { history, replicas }: Targets): Promise<void> {
  const { transport } = BROKERS[scenario.broker];
  const lease = transport === 'pubsub' ? scenario.lease : 0;
  // A duplicate may follow a fault by this much, and must be counted.
  const earliestEnd = Date.now() + Math.max(lease, scenario.longestDelay);
  for (let [missing, progressAt] = [Infinity, 0]; ; await sleep(1000)) {
    for (const replica of replicas) replica.assertRunning();
    const { lost } = check(history.read(), transport);
    if (lost.length < missing) [missing, progressAt] = [lost.length, Date.now()];
    const end = lost.length === 0 ? earliestEnd : progressAt + scenario.longestDelay + lease + scenario.patience;
    if (Date.now() > end) return;
  }
}
