import { execFile, execFileSync } from 'node:child_process';
import { promisify } from 'node:util';
import { findPostgres } from '../support/postgres.js';

// nestjs-cls is CommonJS, and so needs Node 20.19 or later to load Nest 12.
const canRun =
  findPostgres() && execFileSync(process.execPath, ['-p', 'process.features.require_module']).includes('true');

(canRun ? it.concurrent : it.skip).each([
  ['SentryGlobalFilter', 'sentry'],
  ['an async filter', 'async'],
])(
  'loses none of 1,000 messages on either broker while PostgreSQL is away, under nestjs-cls, a transaction and %s',
  async (_, filter) => {
    const script = ['--import', './test/support/run-typescript.js', 'test/nest/outage.ts', filter];
    const { stdout } = await promisify(execFile)(process.execPath, script, { env: process.env });
    const { saved, retried, causes } = JSON.parse(stdout);
    expect(saved).toEqual([1000, 1000]);
    expect(retried).toBeGreaterThan(600);
    expect(causes).toContainEqual(expect.stringContaining('ECONNREFUSED'));
    expect(causes.filter((cause: string) => /inherited|never ran|Internal server error/.test(cause))).toEqual([]);
  },
  150_000,
);
