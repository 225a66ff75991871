import { fork } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { repository, run } from '../package/workspace.js';

const nest = (major: number) =>
  ['common', 'core', 'microservices', 'testing'].map((name) => `@nestjs/${name}@${major}`);

/** What each environment has on top of the repository's own packages. The Pub/Sub peer runs only on Nest 10. */
const PACKAGES = {
  nest12: [],
  nest11: nest(11),
  nest10: [...nest(10), 'nestjs-google-pubsub-microservice@10.1.0', '@google-cloud/pubsub@4'],
};
export type Environment = keyof typeof PACKAGES;
export type Result = Record<string, number>;

const prepared = new Set<string>();

/** A folder with the subjects and the built package, so that they run as users' code does. */
export function prepare(environment: Environment): string {
  const folder = join(repository, '.cache/bench', environment);
  if (prepared.has(folder)) return folder;
  prepared.add(folder);
  if (!existsSync(join(folder, 'node_modules'))) {
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'package.json'), '{ "private": true, "type": "module" }');
    const packages = PACKAGES[environment];
    if (packages.length > 0) run(folder, 'npm', ['install', '--legacy-peer-deps', '--ignore-scripts', ...packages]);
  }
  const installed = join(folder, 'node_modules/nestjs-outcomes');
  rmSync(installed, { recursive: true, force: true });
  for (const file of ['package.json', 'dist'])
    cpSync(join(repository, file), join(installed, file), { recursive: true });
  cpSync(join(repository, 'test/bench/subjects'), folder, { recursive: true });
  cpSync(join(repository, 'test/support/retry-store.js'), join(folder, 'retry-store.js'));
  return folder;
}

/** Runs one subject in its own process. `feed` starts once it is ready. */
export async function runSubject(
  environment: Environment,
  script: string,
  job: { host?: string; [key: string]: unknown },
  feed?: () => Promise<unknown>,
): Promise<Result> {
  const child = fork(join(prepare(environment), `${script}.js`), [JSON.stringify(job)], {
    execArgv: ['--expose-gc', ...(process.env.BENCH_NODE_OPTIONS?.split(' ') ?? [])],
    env: { ...process.env, ...(job.host && { PUBSUB_EMULATOR_HOST: job.host }) },
    timeout: 120_000,
  });
  let result: Result | undefined;
  let feeding: Promise<unknown> | undefined;
  child.on('message', (message: { ready?: boolean; result?: Result }) => {
    if (message.ready) feeding = feed?.();
    result ??= message.result;
  });
  await once(child, 'close');
  if (!result)
    throw new Error(`No result from ${script}: ${JSON.stringify({ ...job, payload: undefined, patterns: undefined })}`);
  await feeding;
  return result;
}

/** The median of each figure. */
export function medians(results: Result[]): Result {
  const median = (key: string) => results.map((result) => result[key]).sort((a, b) => a - b)[results.length >> 1];
  return Object.fromEntries(Object.keys(results[0]).map((key) => [key, median(key)]));
}
