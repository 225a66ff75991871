import * as timers from 'node:timers';

// Taken now, and from the module, because a test runner's fake timers replace the globals.
export const realImmediate: (callback: () => void) => unknown = timers.setImmediate;
const { setTimeout: realTimeout, clearTimeout: clearRealTimeout } = timers;

/** Resolves once every pending promise callback has run. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => realImmediate(resolve));
}

/** Whether `work` ended, either way, within `ms` of real time. */
export function endsWithin(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timeout = realTimeout(resolve, ms, false);
    const ended = (): void => {
      clearRealTimeout(timeout);
      resolve(true);
    };
    work.then(ended, ended);
  });
}
