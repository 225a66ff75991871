import { sleep } from '../support/wait.js';
import type { Broker } from './brokers/broker.js';
import type { History } from './history.js';
import type { Replica } from './replica.js';
import type { PlannedFault } from './schedule.js';

export interface Targets {
  readonly broker: Broker;
  readonly replicas: readonly Replica[];
  readonly history: History;
}

/** Carries out one fault and records it. Resolves when every replica works again. */
export async function strike({ kind, replica, outage }: PlannedFault, targets: Targets): Promise<void> {
  const { broker, replicas, history } = targets;
  const target = replicas[replica];
  const from = Date.now();
  const record = (hit: number | undefined): void =>
    history.add({ type: 'fault', kind, replica: hit, from, to: Date.now() });

  if (kind === 'broker-restart') {
    await broker.restart!(outage);
    await Promise.all(replicas.map((each) => each.whenHealthy()));
    return record(undefined);
  }
  if (kind === 'cut') {
    await target.cut();
    await sleep(outage);
    target.mend();
    await target.whenHealthy();
    return record(replica);
  }
  if (kind === 'sigterm-while-cut') await target.cut();
  await target.end(kind === 'sigkill' ? 'SIGKILL' : 'SIGTERM');
  record(replica);
  target.mend();
  await sleep(outage);
  await target.start();
}
