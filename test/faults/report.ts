import { BROKERS } from './brokers/index.js';
import type { Findings } from './checker.js';
import type { Scenario } from './scenario.js';

export function title({ broker, store, seed, acksFirst }: Scenario): string {
  const parts = [
    broker,
    store === 'default' ? BROKERS[broker].transport === 'mqtt' && 'retained' : store,
    acksFirst && 'acks first',
    `seed ${seed}`,
  ];
  return parts.filter(Boolean).join(', ');
}

export function figures(findings: Findings): string[] {
  const { confirmed, retried, threw, faults, faultsMidHandler, lost, early, earlyAfterFault, duplicates } = findings;
  return [
    `${confirmed} messages, ${retried} retried, ${threw} threw; ${faults} faults, ${faultsMidHandler} in mid-handler`,
    `${lost.length} lost, ${early.length} early; ` +
      `${earlyAfterFault} early after a crash or a lost connection, ${duplicates} duplicates`,
  ];
}

/** Why the run fails. A broken transport's run fails where the loss goes unnoticed. */
export function violations({ lost, early, flooded }: Findings, { acksFirst }: Scenario): string[] {
  if (acksFirst) return lost.length > 0 ? [] : ['The checker found no loss in a transport that acks first.'];
  const idsByViolation = {
    Lost: lost,
    'Early, with no fault to allow it': early.map(({ id }) => id),
    'More duplicates than the faults account for': flooded,
  };
  return Object.entries(idsByViolation)
    .filter(([, ids]) => ids.length > 0)
    .map(([what, ids]) => `${what} (${ids.length}): ids ${ids.slice(0, 10).join(', ')}${ids.length > 10 ? ', …' : ''}`);
}
