import { randomUUID } from 'node:crypto';
import type { Entry } from '../../store/record-format.js';
import { Reason } from '../connection/link-errors.js';
import type { LinkError } from '../link.js';
import { bucketOf, levelsOf, readBuckets, type ReadPage, readSome } from './buckets.js';
import type { Page } from './page-reader.js';
import { joinEntries, partNames, splitEntry } from './parts.js';
import type { StoreConnection } from './store-connection.js';

/** One owner's waiting records; letters, their summaries, and the letters of release 0.1; or the proof at start-up. */
export type Area = `waiting/${string}` | 'letters' | 'shelf' | 'dead' | 'proof';

const NOTHING = Buffer.alloc(0);
/** MQTT's own bytes in a packet, and a part's suffix. */
const PACKET_OVERHEAD = 32;
const SMALLEST_PART = 64;
/** MQTT 3.1.1 neither names a limit nor refuses, so there a larger entry goes in halves: its message did fit. */
const SAFE_ON_3_1_1 = 1000;
const FILTERS_AT_ONCE = 50;

/** Entries by area and id, each as a retained message. Writes take effect in the order of their calls. */
export class Areas {
  /** Mosquitto's `message_size_limit` shows only in a refusal. */
  private largestPayload = Infinity;
  /** For the entries that have been split, each number of parts that they were written in. */
  private readonly partCounts = new Map<string, Set<number>>();

  constructor(private readonly connection: StoreConnection) {}

  async put(area: Area, entry: Entry): Promise<void> {
    const { maximumPacketSize, protocolVersion } = this.connection.link.features;
    const folder = folderOf(area, entry.id);
    const { length } = entry.bytes;
    const largest = Math.min(
      this.largestPayload,
      maximumPacketSize - Buffer.byteLength(this.connection.root + folder) - entry.id.length - PACKET_OVERHEAD,
      protocolVersion === 4 && length > SAFE_ON_3_1_1 ? Math.ceil(length / 2) : length,
    );
    if (largest < Math.min(length, SMALLEST_PART))
      throw new Error("the broker's packet limit is too small for a record");
    const parts = splitEntry(entry, largest);
    if (parts.length > 1) this.noteParts(folder + entry.id, parts.length);
    try {
      await Promise.all(parts.map(({ name, payload }) => this.connection.publish(folder + name, payload, true)));
    } catch (error) {
      // The caller's next try goes in smaller parts.
      const isTooLarge = (error as LinkError).reasonCode === Reason.packetTooLarge;
      if (isTooLarge) this.largestPayload = Math.min(this.largestPayload, Math.ceil(largest / 2));
      throw error;
    }
  }

  /** An entry that was split must have been written or read here before, or else `parts` must say how. */
  async remove(area: Area, id: string, parts: readonly number[] = this.partsOf(area, id)): Promise<void> {
    const folder = folderOf(area, id);
    const names = parts.flatMap((count) => partNames(id, count));
    await Promise.all(names.map((name) => this.connection.publish(folder + name, NOTHING, true)));
    this.partCounts.delete(folder + id);
  }

  /** The numbers of parts that an entry is known to have been written in. */
  partsOf(area: Area, id: string): number[] {
    return [...((this.partCounts.size > 0 && this.partCounts.get(folderOf(area, id) + id)) || [1])];
  }

  /** Those of them that are there. */
  async get(area: Area, ids: readonly string[]): Promise<Entry[]> {
    const buckets = [...new Set(ids.map(bucketOf))];
    const entries: Entry[] = [];
    while (buckets.length > 0) {
      for await (const payloads of readSome(buckets.splice(0, FILTERS_AT_ONCE), this.readerOf(area))) {
        entries.push(...this.entriesOf(area, payloads).filter(({ id }) => ids.includes(id)));
      }
    }
    return entries;
  }

  /** Gives each entry once, in pages. Whoever may clear an entry of an area that is not theirs must announce each. */
  async *scan(area: Area, announcePage = async (): Promise<void> => undefined): AsyncIterable<Entry[]> {
    const read = this.readerOf(area);
    for await (const payloads of readBuckets((prefixes) => announcePage().then(() => read(prefixes)))) {
      if (payloads.size > 0) yield this.entriesOf(area, payloads);
    }
  }

  /** A SUBACK proves no right to read, and on MQTT 3.1.1 a PUBACK proves no right to write. */
  async prove(): Promise<void> {
    const id = randomUUID();
    const size = this.connection.link.features.protocolVersion === 4 ? SAFE_ON_3_1_1 : SMALLEST_PART;
    await this.put('proof', { id, bytes: Buffer.alloc(size, 'proof ') });
    const [found] = await this.get('proof', [id]);
    await this.remove('proof', id);
    if (!found) throw new Error(`a retained message of ${size} bytes did not come back to a wildcard subscription`);
  }

  private readerOf(area: Area): ReadPage {
    const { connection } = this;
    return (prefixes) => connection.read(prefixes.map((prefix) => `${connection.root}${folderOf(area, prefix)}#`));
  }

  /** It may have been written whole before, under a larger limit. */
  private noteParts(path: string, count: number): void {
    this.partCounts.set(path, (this.partCounts.get(path) ?? new Set([1])).add(count));
  }

  private entriesOf(area: Area, payloads: Page['payloads']): Entry[] {
    const entries = joinEntries(payloads);
    for (const { id, parts } of entries) if (parts > 1) this.noteParts(folderOf(area, id) + id, parts);
    return entries;
  }
}

function folderOf(area: Area, id: string): string {
  return `${area}/${levelsOf(id)}`;
}
