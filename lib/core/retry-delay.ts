import { type Clock, sleep } from './clock.js';

export interface DelayRange {
  readonly first: number;
  readonly longest: number;
}

const USUAL: DelayRange = { first: 100, longest: 5000 };

/** The wait before a call or a connection is tried again: it doubles with each earlier failure, give or take a fifth. */
export function retryDelay(clock: Clock, earlierFailures: number, range: Partial<DelayRange> = {}): number {
  const { first = USUAL.first, longest = USUAL.longest } = range;
  return Math.round(Math.min(first * 2 ** earlierFailures, longest) * (0.8 + 0.4 * clock.random()));
}

/** Calls `attempt` until it succeeds, or until `mayRepeat` says no to its error, which is then thrown. */
export async function persist<T>(
  clock: Clock,
  attempt: () => Promise<T>,
  mayRepeat: (error: unknown, earlierFailures: number) => boolean,
  range?: Partial<DelayRange>,
): Promise<T> {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (!mayRepeat(error, failures)) throw error;
    }
    await sleep(clock, retryDelay(clock, failures, range));
  }
}
