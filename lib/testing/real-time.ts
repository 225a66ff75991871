import * as timers from 'node:timers';

// Taken now, and from the module, because a test runner's fake timers replace the globals.
export const { setImmediate: realImmediate, setTimeout: realTimeout, clearTimeout: clearRealTimeout } = timers;

/** Resolves once every pending promise callback has run. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => realImmediate(resolve));
}
