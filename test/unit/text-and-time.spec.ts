import fc from 'fast-check';
import { HandlerOutcome } from 'nestjs-outcomes';
import { systemClock } from '../../lib/core/clock.js';
import { formatDuration, parseDuration, toMilliseconds } from '../../lib/core/duration.js';
import { safeText } from '../../lib/core/safe-text.js';
import { Schedule } from '../../lib/core/schedule.js';
import { PausedClock } from '../../lib/testing/paused-clock.js';
import { sleep } from '../support/wait.js';

describe('durations', () => {
  it.each([
    ['30s', 30_000],
    ['90m', 5_400_000],
    ['2h', 7_200_000],
    ['20000ms', 20_000],
    [' 1.5s\r\n', 1500],
    ['1.1s', 1100],
    ['29.999s', 29_999],
    [0, 0],
  ])('reads %j', (duration, expected) => expect(HandlerOutcome.retryAfter(duration).delay).toBe(expected));

  it.each([-1, NaN, Infinity, '-1s', '', 'soon', '1h30m', undefined, null, {}])('refuses %p', (duration) => {
    expect(() => HandlerOutcome.retryAfter(duration as never)).toThrow(/is not a duration/);
  });

  it.each(['120', ' 120\r\n', '1.5', '0'])('takes %j, which has no unit, as an option but not as a delay', (text) => {
    expect(() => HandlerOutcome.retryAfter(text)).toThrow(/has no unit.*Retry-After/);
    expect(parseDuration(text)).toBe(Math.round(Number(text)));
  });

  it('reads back what it prints', () => {
    fc.assert(
      fc.property(fc.nat(), fc.constantFrom(1, 1000, 60_000), (count, unit) => {
        expect(toMilliseconds(formatDuration(count * unit))).toBe(count * unit);
      }),
      { seed: 4 },
    );
  });
});

describe('text for headers and logs', () => {
  it('escapes control characters and keeps the rest', () => {
    expect(safeText('é\n\x1b[2J東\uffff\ud800')).toBe('é\\u{a}\\u{1b}[2J東\\u{ffff}\\u{d800}');
  });

  it('is always at most 1 KB of well-formed, printable text', () => {
    const units = fc.oneof(
      fc.nat(0xffff).map((unit) => String.fromCharCode(unit)),
      fc.constantFrom('🙂', '\n', 'a'),
    );
    fc.assert(
      fc.property(fc.string({ unit: units, maxLength: 1500, size: 'max' }), (text) => {
        const safe = safeText(text);
        expect(Buffer.byteLength(safe)).toBeLessThanOrEqual(1024);
        expect(safe).not.toMatch(/[\p{Cc}\p{Cs}\p{Noncharacter_Code_Point}]/u);
      }),
      { seed: 5, numRuns: 60 },
    );
  });
});

describe('time', () => {
  it('hands each scheduled item over exactly at its time', async () => {
    await fc.assert(
      fc.asyncProperty(fc.array(fc.nat(50), { maxLength: 20 }), async (dueTimes) => {
        const clock = new PausedClock(0);
        const seen: number[][] = [];
        const schedule = new Schedule(clock, ({ dueAt }) => seen.push([dueAt, clock.now()]));
        for (const dueAt of dueTimes) schedule.add({ dueAt });
        await clock.advance(50);
        expect(seen).toEqual(dueTimes.toSorted((a, b) => a - b).map((dueAt) => [dueAt, dueAt]));
      }),
      { seed: 6, numRuns: 50 },
    );
  });

  it("waits out a delay that overflows Node's timers", async () => {
    let fired = false;
    const timer = systemClock.after(2 ** 31 + 5, () => (fired = true));
    await sleep(20);
    timer.cancel();
    expect(fired).toBe(false);
  });
});
