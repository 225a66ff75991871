import { inspect } from 'node:util';
import ms from 'ms';

/** Milliseconds, or text such as `'30s'`, `'90m'`, `'2h'` or `'20000'`. */
export type Duration = number | string;

export const DURATION_FORMS = "milliseconds or text such as '30s', '90m' or '2h', and not negative";

/** The milliseconds in a duration, or undefined if it is none. */
export function parseDuration(duration: unknown): number | undefined {
  const value: unknown =
    typeof duration === 'string' && duration.trim() !== '' ? ms(duration.trim() as ms.StringValue) : duration;
  // Whole milliseconds, as '1.1s' multiplies out to a hair over 1100.
  return typeof value === 'number' && Number.isFinite(value) && value >= 0 ? Math.round(value) : undefined;
}

export function toMilliseconds(duration: Duration): number {
  const value = parseDuration(duration);
  if (value === undefined) throw new RangeError(`${inspect(duration)} is not a duration: give ${DURATION_FORMS}.`);
  return value;
}

/** Exact, in the largest unit that divides it. */
export function formatDuration(milliseconds: number): string {
  const units = [
    ['d', 86_400_000],
    ['h', 3_600_000],
    ['m', 60_000],
    ['s', 1000],
  ] as const;
  const unit = units.find(([, size]) => milliseconds >= size && milliseconds % size === 0);
  return unit ? `${milliseconds / unit[1]}${unit[0]}` : `${Math.round(milliseconds)}ms`;
}
