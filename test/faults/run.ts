// The fault suite. `npm run test:faults -- --help` lists its options.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { readArguments, type Request, USAGE } from './options.js';
import { play } from './play.js';
import { figures, title, violations } from './report.js';
import type { Scenario } from './scenario.js';

/** A run spends most of its time waiting for delays and leases. */
const RUNS_AT_ONCE = 3;

async function passes(scenario: Scenario, { keep, scenarios }: Request): Promise<boolean> {
  const folder = mkdtempSync(join(tmpdir(), 'faults-'));
  const startedAt = Date.now();
  const seconds = (): string => `${Math.round((Date.now() - startedAt) / 1000)} s`;
  const progress = (line: string): unknown => scenarios.length === 1 && console.log(`${seconds()}: ${line}`);
  const [facts, failures] = await play(scenario, folder, progress).then(
    (findings) => [figures(findings), violations(findings, scenario)],
    (error: Error) => [[], [error.stack ?? String(error)]],
  );
  const isPassed = failures.length === 0;
  const lines = [...facts, ...failures];
  if (isPassed && !keep) rmSync(folder, { recursive: true });
  else lines.push(`The history and the logs are in ${folder}`);
  const verdict = !isPassed ? 'FAILED' : scenario.acksFirst ? 'caught' : 'passed';
  console.log([`${verdict}: ${title(scenario)} (${seconds()})`, ...lines].join('\n  '));
  return isPassed;
}

async function main(args: string[]): Promise<number> {
  let request: Request;
  try {
    request = readArguments(args);
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${USAGE}`);
    return 2;
  }
  if (request.help) {
    console.log(USAGE);
    return 0;
  }
  if (request.skipped.length > 0) console.log(`Not installed, so skipped: ${request.skipped.join(', ')}`);
  const queue = request.scenarios.values();
  let failed = 0;
  const lanes = Array.from({ length: RUNS_AT_ONCE }, async () => {
    for (const scenario of queue) if (!(await passes(scenario, request))) failed++;
  });
  await Promise.all(lanes);
  return failed > 0 ? 1 : 0;
}

process.exitCode = await main(process.argv.slice(2));
