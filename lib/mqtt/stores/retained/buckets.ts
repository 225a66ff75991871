import type { Page } from './page-reader.js';

const DIGITS = Array.from('0123456789abcdef');
const DEEPEST = 4;
/** What a page aims at: well under the queue of 1,000 that brokers have by default. */
const PAGE_SIZE = 400;
/** A page this large may have lost its oldest messages, which a broker that drops those does not show. */
const SUSPICIOUS_SIZE = 1000;
const SAMPLE = '00';

/** The topic levels of an id, or of the ids that begin with these digits: one for each of the first four. */
export function levelsOf(id: string): string {
  return id.slice(0, DEEPEST).replace(/./g, '$&/');
}

/** Reads every bucket once, in pages that fit the broker's queue. `read` takes the digits that ids begin with. */
export async function* readBuckets(read: (prefixes: string[]) => Promise<Page>): AsyncIterable<Page['payloads']> {
  // Ids are evenly spread, so one bucket tells the size of all.
  const sample = await read([SAMPLE]);
  let expected = sample.payloads.size * DIGITS.length ** SAMPLE.length;
  let prefixes = [''];
  for (; expected > PAGE_SIZE && prefixes[0].length < DEEPEST; expected /= DIGITS.length)
    prefixes = childrenOf(prefixes);
  const together = Math.max(Math.floor(PAGE_SIZE / Math.max(expected, 1)), 1);
  for (let start = 0; start < prefixes.length; start += together) {
    yield* readWhole(prefixes.slice(start, start + together), read);
  }
}

async function* readWhole(
  prefixes: string[],
  read: (prefixes: string[]) => Promise<Page>,
): AsyncIterable<Page['payloads']> {
  const { payloads, isCut } = await read(prefixes);
  const smaller = prefixes.length > 1 ? prefixes : prefixes[0].length < DEEPEST ? childrenOf(prefixes) : undefined;
  if (!isCut && (payloads.size < SUSPICIOUS_SIZE || !smaller)) return yield payloads;
  if (!smaller) throw new Error("the broker's queue is too small for even one bucket of records: raise its limit");
  const half = smaller.length >> 1;
  yield* readWhole(smaller.slice(0, half), read);
  yield* readWhole(smaller.slice(half), read);
}

function childrenOf(prefixes: string[]): string[] {
  return prefixes.flatMap((prefix) => DIGITS.map((digit) => prefix + digit));
}
