import { finishesWithin } from '../../../core/clock.js';
import { describeError, OutcomesError } from '../../../core/errors.js';
import type { Endpoint } from '../../connection/endpoint.js';
import { Reason } from '../../connection/link-errors.js';
import type { LinkError } from '../../link.js';
import type { Area, Backend, BackendListener, Entry } from '../backend.js';
import { newRecordId } from '../record-id.js';
import type { StoreContext } from '../retry-store.js';
import { storeRoot } from '../store-topics.js';
import { levelsOf, readBuckets } from './buckets.js';
import type { Page } from './page-reader.js';
import { joinEntries, partNames, splitEntry } from './parts.js';
import { StoreConnection } from './store-connection.js';

const NOTHING = Buffer.alloc(0);
/** MQTT's own bytes in a packet, and a part's suffix. */
const PACKET_OVERHEAD = 32;
const SMALLEST_PART = 64;
/** MQTT 3.1.1 neither names a limit nor refuses, so there a larger entry goes in halves: its message did fit. */
const SAFE_ON_3_1_1 = 1000;

/** Keeps each entry as a retained message, on the broker that the service uses anyway. */
export class RetainedBackend implements Backend {
  private store!: StoreConnection;
  private root = '';
  /** Mosquitto's `message_size_limit` shows only in a refusal. */
  private largestPayload = Infinity;
  /** For the entries that have been split, each number of parts that they were written in. */
  private readonly partCounts = new Map<string, Set<number>>();

  constructor(private readonly endpoint: Endpoint) {}

  async open(context: Omit<StoreContext, 'owner'>, listener: BackendListener): Promise<void> {
    this.root = storeRoot(context.prefix);
    const store = (this.store = new StoreConnection(this.endpoint, this.root, context, listener));
    const link = await store.connection.open();
    try {
      const proof = store.subscribe(link).then(() => this.prove());
      if (!(await finishesWithin(context.clock, store.timeout, proof))) {
        throw new Error('what was published did not come back');
      }
    } catch (cause) {
      throw new OutcomesError('STORE_FAILED', unusable(context.prefix, this.endpoint, cause), { cause });
    }
  }

  async put(area: Area | 'proof', entry: Entry): Promise<void> {
    const { maximumPacketSize, protocolVersion } = this.store.link.features;
    const folder = this.folderOf(area, entry.id);
    const { length } = entry.bytes;
    const largest = Math.min(
      this.largestPayload,
      maximumPacketSize - Buffer.byteLength(folder) - entry.id.length - PACKET_OVERHEAD,
      protocolVersion === 4 && length > SAFE_ON_3_1_1 ? Math.ceil(length / 2) : length,
    );
    if (largest < Math.min(length, SMALLEST_PART))
      throw new Error("the broker's packet limit is too small for a record");
    const parts = splitEntry(entry, largest);
    try {
      if (parts.length === 1) return await this.retain(folder + entry.id, entry.bytes);
      this.noteParts(folder + entry.id, parts.length);
      await Promise.all(parts.map(({ name, payload }) => this.retain(folder + name, payload)));
    } catch (error) {
      // The caller's next try goes in smaller parts.
      const isTooLarge = (error as LinkError).reasonCode === Reason.packetTooLarge;
      if (isTooLarge) this.largestPayload = Math.min(this.largestPayload, Math.ceil(largest / 2));
      throw error;
    }
  }

  async remove(area: Area | 'proof', id: string): Promise<void> {
    const folder = this.folderOf(area, id);
    const counts = this.partCounts.size > 0 ? this.partCounts.get(folder + id) : undefined;
    if (counts === undefined) return this.retain(folder + id, NOTHING);
    await Promise.all(
      [...counts].flatMap((count) => partNames(id, count)).map((name) => this.retain(folder + name, NOTHING)),
    );
    this.partCounts.delete(folder + id);
  }

  async get(area: Area | 'proof', id: string): Promise<Entry | undefined> {
    const { payloads } = await this.store.read([`${this.folderOf(area, id)}#`]);
    return this.entriesOf(area, payloads).find((entry) => entry.id === id);
  }

  async *scan(area: Area): AsyncIterable<Entry[]> {
    const read = (prefixes: string[]): Promise<Page> =>
      this.store.read(prefixes.map((prefix) => `${this.folderOf(area, prefix)}#`));
    for await (const payloads of readBuckets(read)) yield this.entriesOf(area, payloads);
  }

  /** MQTT has no compare-and-set, so nobody is ever told no. */
  async move(from: Area, to: Area, entry: Entry): Promise<boolean> {
    await this.put(to, entry);
    await this.remove(from, entry.id);
    return true;
  }

  async wasMoved(): Promise<boolean> {
    return false;
  }

  async mark(owner: string, mark: string | undefined): Promise<void> {
    await this.store.mark(owner, mark);
  }

  async marks(): Promise<ReadonlyMap<string, string>> {
    return new Map(this.store.marks);
  }

  problem(): string | undefined {
    const problem = this.store.connection.problem;
    return problem && `The retry store is away: ${problem.message}`;
  }

  async close(): Promise<void> {
    await this.store.close();
  }

  /** A SUBACK proves no right to read, and on MQTT 3.1.1 a PUBACK proves no right to write. */
  private async prove(): Promise<void> {
    const id = newRecordId();
    const size = this.store.link.features.protocolVersion === 4 ? SAFE_ON_3_1_1 : SMALLEST_PART;
    await this.put('proof', { id, bytes: Buffer.alloc(size, 'proof ') });
    const found = await this.get('proof', id);
    await this.remove('proof', id);
    if (!found) throw new Error(`a retained message of ${size} bytes did not come back to a wildcard subscription`);
  }

  /** It may have been written whole before, under a larger limit. */
  private noteParts(topic: string, count: number): void {
    this.partCounts.set(topic, (this.partCounts.get(topic) ?? new Set([1])).add(count));
  }

  private folderOf(area: string, id: string): string {
    return `${this.root}${area}/${levelsOf(id)}`;
  }

  private entriesOf(area: string, payloads: Page['payloads']): Entry[] {
    const entries = joinEntries(payloads);
    for (const { id, parts } of entries) if (parts > 1) this.noteParts(this.folderOf(area, id) + id, parts);
    return entries;
  }

  private async retain(topic: string, payload: Buffer): Promise<void> {
    await this.store.connection.publish({ topic, payload, qos: 1, retain: true });
  }
}

function unusable(prefix: string, { description, options }: Endpoint, cause: unknown): string {
  const user = options.username === undefined ? '' : `  user ${options.username}\n`;
  return (
    `The retained retry store does not work at ${description}: ${describeError(cause)}.\n` +
    `The broker must keep retained messages, and let this client read and write under '${prefix}'. ` +
    `For Mosquitto's ACL file:\n${user}  topic readwrite ${prefix}/#\n` +
    `Or set retryStore: new RedisRetryStore(client), or retryStore: 'memory', which loses waiting retries at exit.`
  );
}
