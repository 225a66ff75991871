import { execFileSync } from 'node:child_process';

/** A jest reporter that says which servers the tests ran on, since those that are missing are skipped. */
export default class Legs {
  onRunComplete() {
    const script = ['--import', './test/support/run-typescript.js', 'test/support/print-legs.ts'];
    execFileSync(process.execPath, script, { stdio: 'inherit' });
  }
}
