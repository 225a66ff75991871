import fc from 'fast-check';
import { HandlerOutcome } from 'nestjs-outcomes';
import { NO_HISTORY } from '../../lib/core/message.js';
import { decide, DEFAULT_BACKOFF, longestBackoff, type PolicySettings } from '../../lib/core/policy.js';

const SEEDED = { seed: 20270102, numRuns: 500 };
const failure = { error: new Error('boom'), reason: 'boom', invalid: false };
const failed = { outcome: undefined, failure };
const returned = (outcome: HandlerOutcome) => ({ outcome, failure: undefined });

/** Follows one message through its deliveries, until it leaves or the verdicts end. */
function follow(verdicts: any[], settings: Partial<PolicySettings> = {}, random = 0.5, defaultBackoff = 1000) {
  const settlements: any[] = [];
  let history = NO_HISTORY;
  for (const verdict of verdicts) {
    const past = { attempt: settlements.length + 1, history, defaultBackoff };
    const settlement = decide(verdict, past, { backoff: DEFAULT_BACKOFF, ...settings }, () => random);
    settlements.push(settlement);
    if (settlement.action !== 'retry') break;
    ({ history } = settlement);
  }
  return settlements;
}
const delays = (...args: Parameters<typeof follow>) => follow(...args).map(({ delay }) => delay);
const times = (count: number, verdict: unknown) => Array.from({ length: count }, () => verdict);

const anyRetry = fc.oneof(
  fc.constant(failed),
  fc.nat(10_000_000).map((delay) => returned(HandlerOutcome.retryAfter(delay))),
  fc.constant(returned(HandlerOutcome.retry())),
);
const anyRandom = fc.double({ min: 0, max: 1, maxExcluded: true, noNaN: true });

describe('the policy', () => {
  it('doubles the backoff from 1 s up to 10 min', () => {
    expect(delays(times(12, failed))).toEqual([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600].map((s) => s * 1000));
  });

  it("starts from the broker's default unless the user has set a start", () => {
    expect(delays([failed], {}, 0.5, 10_000)).toEqual([10_000]);
    expect(delays([failed], { backoff: { ...DEFAULT_BACKOFF, initial: 50 } }, 0.5, 10_000)).toEqual([50]);
  });

  it('varies the backoff by the jitter, either way', () => {
    expect([0, 0.999999].map((random) => delays([failed], {}, random)[0])).toEqual([800, 1200]);
  });

  it('gives a backoff function the attempt and the error', () => {
    const backoff = (attempt: number, error: unknown) => `${attempt * (error as Error).message.length}s`;
    expect(delays(times(2, failed), { backoff })).toEqual([4000, 8000]);
  });

  it('brakes after three immediate returns in a row, and a delay ends the row', () => {
    const now = returned(HandlerOutcome.retry());
    expect(delays([...times(5, now), returned(HandlerOutcome.retryAfter(7)), now])).toEqual([
      0, 0, 0, 1000, 2000, 7, 0,
    ]);
  });

  it('refuses a delay over maxDelay, returns at once, and from the second time in a row waits for maxDelay', () => {
    const settlements = follow(times(4, returned(HandlerOutcome.retryAfter(5001))), { maxDelay: 5000 });
    expect(settlements.map(({ delay, refusedDelay }) => [delay, refusedDelay])).toEqual([
      [0, 5001],
      [5000, 5001],
      [5000, 5001],
      [5000, 5001],
    ]);
  });

  it('makes a dead letter of the last error where there is no maxAttempts, and does not count asked retries', () => {
    const later = returned(HandlerOutcome.retryAfter(1));
    const settlements = follow([failed, later, later, failed, failed, failed], { maxErrors: 3 });
    expect(settlements).toHaveLength(5);
    expect(settlements[4]).toMatchObject({ action: 'dead', reason: 'failed 3 times: boom' });
    expect(follow(times(6, failed), { maxErrors: 3, maxAttempts: 5 })).toHaveLength(5);
  });

  it('honours every delay up to maxDelay exactly', () => {
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 1e9 }), fc.nat(1e9), anyRandom, (delay, room, random) => {
        const verdict = returned(HandlerOutcome.retryAfter(delay));
        expect(delays(times(5, verdict), { maxDelay: delay + room }, random)).toEqual(times(5, delay));
      }),
      SEEDED,
    );
  });

  it('never acks a retry, and ends it as a dead letter exactly at the cap', () => {
    fc.assert(
      fc.property(fc.array(anyRetry, { minLength: 20 }), fc.integer({ min: 1, max: 20 }), (verdicts, maxAttempts) => {
        const actions = follow(verdicts, { maxAttempts }).map(({ action }) => action);
        expect(actions).toEqual([...times(maxAttempts - 1, 'retry'), 'dead']);
      }),
      SEEDED,
    );
  });

  it('keeps every backoff positive, finite and within its bounds', () => {
    fc.assert(
      fc.property(
        fc.integer({ min: 1, max: 5000 }),
        fc.integer({ min: 1, max: 1e7 }),
        anyRandom,
        (attempt, maxDelay, random) => {
          const settings = { backoff: { ...DEFAULT_BACKOFF, jitter: 1 }, maxDelay };
          const past = { attempt, history: NO_HISTORY, defaultBackoff: 1000 };
          const { delay } = decide(failed, past, settings, () => random) as any;
          expect(delay).toBeGreaterThan(0);
          expect(delay).toBeLessThanOrEqual(longestBackoff(settings));
        },
      ),
      SEEDED,
    );
  });

  it('never returns a message at once more than three times in a row', () => {
    fc.assert(
      fc.property(fc.array(anyRetry, { maxLength: 40 }), anyRandom, (verdicts, random) => {
        const row = delays(verdicts, { maxDelay: 100_000 }, random).map((delay) => (delay === 0 ? '0' : '-'));
        expect(row.join('')).not.toContain('0000');
      }),
      SEEDED,
    );
  });
});
