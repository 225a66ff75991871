import type { Page } from './page-reader.js';

const DEEPEST = 4;
const BUCKETS = 16 ** DEEPEST;
const FIRST_WIDTH = BUCKETS / 256;
const MOST_GROWTH = 4;
/** What a page aims at: well under the queue of 1,000 that brokers have by default, and small in memory. */
const AIM = { count: 400, bytes: 4 * 1024 * 1024 };
/** A page this large may have lost its oldest messages, which a broker that drops those does not show. */
const SUSPICIOUS_SIZE = 1000;

/** Reads the buckets whose ids begin with any of these digits. */
export type ReadPage = (prefixes: string[]) => Promise<Page>;

/** The topic levels of an id, or of the ids that begin with these digits: one for each of the first four. */
export function levelsOf(id: string): string {
  return id.slice(0, DEEPEST).replace(/./g, '$&/');
}

export function bucketOf(id: string): string {
  return id.slice(0, DEEPEST);
}

/** Reads every bucket once. Ids are evenly spread, so each page tells how many buckets the next can take. */
export async function* readBuckets(read: ReadPage): AsyncIterable<Page['payloads']> {
  for (let from = 0, width = FIRST_WIDTH, count = AIM.count; from < BUCKETS;) {
    const to = Math.min(from + width, BUCKETS);
    const page = await read(prefixesBetween(from, to));
    if (!isWhole(page, width)) {
      // A page that is cut costs a long wait, so later ones stay well below what came of it.
      count = Math.min(count, Math.max(page.payloads.size / 2, 1));
      width >>= 1;
      continue;
    }
    let bytes = 0;
    for (const payload of page.payloads.values()) bytes += payload.length;
    const growth = Math.min(count / page.payloads.size, AIM.bytes / bytes, MOST_GROWTH);
    width = Math.max(Math.floor(width * growth), 1);
    // The cut may have had another cause.
    count = Math.min(count + 1, AIM.count);
    from = to;
    yield page.payloads;
  }
}

/** Reads these buckets, in as many pages as the broker's queue needs. */
export async function* readSome(buckets: string[], read: ReadPage): AsyncIterable<Page['payloads']> {
  const page = await read(buckets);
  if (isWhole(page, buckets.length)) return yield page.payloads;
  yield* readSome(buckets.slice(0, buckets.length >> 1), read);
  yield* readSome(buckets.slice(buckets.length >> 1), read);
}

function isWhole({ isCut, payloads }: Page, buckets: number): boolean {
  if (buckets > 1) return !isCut && payloads.size < SUSPICIOUS_SIZE;
  if (isCut) throw new Error("the broker's queue is too small for even one bucket of records: raise its limit");
  return true;
}

/** The fewest prefixes that cover these buckets and no others. */
function prefixesBetween(from: number, to: number): string[] {
  const prefixes: string[] = [];
  for (let at = from; at < to;) {
    let free = 0;
    while (at % 16 ** (free + 1) === 0 && at + 16 ** (free + 1) <= to) free++;
    prefixes.push(
      at
        .toString(16)
        .padStart(DEEPEST, '0')
        .slice(0, DEEPEST - free),
    );
    at += 16 ** free;
  }
  return prefixes;
}
