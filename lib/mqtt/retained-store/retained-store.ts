import { randomUUID } from 'node:crypto';
import { ClockScope, finishesWithin } from '../../core/clock.js';
import type { WaitingRetry } from '../../core/driver.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { safeName } from '../../store/names.js';
import { decodeRetry, readEntry } from '../../store/record-format.js';
import type { LetterSummary, RetryRecord, ShelvedLetter } from '../../store/record.js';
import type { Changes, ClaimRequest, ListedRecord, QueueState, Store, StoreContext } from '../../store/store.js';
import type { Endpoint } from '../connection/endpoint.js';
import type { LinkError } from '../link.js';
import { Adoption } from './adoption.js';
import { Areas } from './areas.js';
import { Offer } from './offer.js';
import { OwnRecords } from './own-records.js';
import { RetainedShelf } from './retained-shelf.js';
import { type Board, StoreConnection } from './store-connection.js';
import { storeRoot } from './store-topics.js';

const LEAVING_TIME = 1000;
const NO_QUEUES = new Map<string, QueueState>();

interface Place {
  readonly owner: string;
  readonly slot: string;
}

/**
 * Keeps records as retained messages, on the broker that the service uses anyway. MQTT has no atomic claim, so each
 * replica owns its records, and adopts those of an owner that has gone. A process's death shows through its will.
 */
export class RetainedStore implements Store {
  readonly isShared = false;
  private readonly life = randomUUID();
  private context!: StoreContext & { clock: ClockScope };
  private connection: StoreConnection | undefined;
  private areas!: Areas;
  private shelf!: RetainedShelf;
  /** These two are a member's. */
  private own: OwnRecords | undefined;
  private adoption: Adoption | undefined;
  private offer: Offer | undefined;
  /** Where `list` found each record. */
  private readonly places = new WeakMap<RetryRecord, Place>();
  private phase: 'new' | 'open' | 'started' | 'closed' = 'new';

  constructor(private readonly endpoint: Endpoint) {}

  get bytesInMemory(): number {
    return this.own?.timetable.bytes ?? 0;
  }

  async open({ prefix, clock, report, member }: StoreContext): Promise<void> {
    const context = (this.context = { prefix, clock: new ClockScope(clock), report, member });
    const root = storeRoot(prefix);
    const owner = member ? safeName(member.replica as string) : `~${this.life}`;
    const will = member && { topic: `${root}ended/${this.life}`, payload: 'ended', qos: 1 as const, retain: true };
    const connection = (this.connection = new StoreConnection(
      this.endpoint.side('store').with({ will }),
      root,
      owner,
      context.clock,
      {
        posted: (board, name, text) => this.posted(board, name, text),
        told: (ids) => this.own?.told(ids),
        reconnected: () => this.reconnected(),
      },
    ));
    this.areas = new Areas(connection);
    this.shelf = new RetainedShelf(this.areas, context);
    const link = await connection.connection.open().catch((error: OutcomesError) => {
      // The consumer is connected already, so a refusal is that of the will.
      throw member && (error.cause as LinkError | undefined)?.refused ? this.unusable(error.cause) : error;
    });
    try {
      const proof = connection.subscribe(link).then(() => this.areas.prove());
      if (!(await finishesWithin(context.clock, connection.timeout, proof))) {
        throw new Error('what was published did not come back');
      }
      if (member) await connection.post('service', 'identity', member.identity);
    } catch (cause) {
      throw this.unusable(cause);
    }
    if (!member || this.phase === 'closed') return;
    this.phase = 'open';
    this.own = new OwnRecords(owner, connection, this.areas, { ...context, member });
    this.adoption = new Adoption(connection, this.areas, this.own, { ...context, member });
    this.tellOfCrashes();
  }

  start(): void {
    this.phase = 'started';
    this.own?.start();
    this.adoption?.watchAll();
  }

  queues(): ReadonlyMap<string, QueueState> {
    return this.own?.timetable.queues ?? NO_QUEUES;
  }

  peek(): WaitingRetry[] {
    return this.own?.timetable.peek() ?? [];
  }

  async write(changes: Changes): Promise<void> {
    const { put = [], shelve = [], remove = [], unshelve = [] } = changes;
    const shelved = shelve.map((letter) => this.shelf.put(letter));
    if (this.own) await this.own.write(changes, shelved);
    else {
      this.offer ??= new Offer(this.reach(), this.areas, this.context.clock);
      await Promise.all([this.offer.put(put), ...shelved]);
      await this.revoke(remove);
    }
    await Promise.all(unshelve.map((id) => this.shelf.remove(id)));
  }

  async claim(request: ClaimRequest): Promise<RetryRecord[]> {
    return this.own?.timetable.claim(request) ?? [];
  }

  async release(records: readonly RetryRecord[]): Promise<void> {
    for (const { id } of records) this.own?.timetable.release(id);
  }

  async *list(purpose: 'toRead' | 'toRemove'): AsyncIterable<ListedRecord[]> {
    for (const owner of Array.from(this.reach().boards.owners.keys())) {
      const announce = purpose === 'toRemove' ? (): Promise<void> => this.reach().tell(owner) : undefined;
      for await (const page of this.areas.scan(`waiting/${owner}`, announce)) {
        yield page.flatMap((entry) => {
          const record = readEntry(entry, decodeRetry, this.context.report);
          if (record) this.places.set(record, { owner, slot: entry.id });
          return record ? [{ record, isHeld: false, owner: decodeURIComponent(owner) }] : [];
        });
      }
    }
  }

  letters(): AsyncIterable<LetterSummary[]> {
    return this.shelf.summaries();
  }

  readLetters(ids: readonly string[]): Promise<ShelvedLetter[]> {
    return this.shelf.read(ids);
  }

  async note(text: string): Promise<void> {
    if (this.phase !== 'closed') await this.reach().post('notes', this.life, text);
  }

  async forgetNotes(ids: readonly string[]): Promise<void> {
    await Promise.all(ids.flatMap((id) => [this.reach().post('notes', id), this.reach().post('ended', id)]));
  }

  async identity(): Promise<string | undefined> {
    const { service, owners } = this.reach().boards;
    if (service.size > 0 || owners.size > 0) return service.get('identity') ?? '';
    // Release 0.1 leaves no other trace.
    for await (const _page of this.areas.scan('dead')) return '';
    return undefined;
  }

  async handOver(): Promise<void> {
    const { offer } = this;
    this.offer = undefined;
    await offer?.close();
  }

  problem(): string | undefined {
    const problem = this.connection?.connection.problem;
    return problem ? `The retry store is away: ${problem.message}` : this.own?.failure;
  }

  async close(): Promise<void> {
    const { connection, phase } = this;
    this.phase = 'closed';
    if (!connection || phase === 'closed') return;
    const leaving = [this.own?.presence.leave() ?? this.handOver()];
    if (connection.boards.notes.has(this.life)) leaving.push(connection.post('notes', this.life));
    await finishesWithin(this.context.clock, LEAVING_TIME, Promise.allSettled(leaving));
    await connection.close();
    this.context.clock.end();
  }

  private reach(): StoreConnection {
    return this.connection as StoreConnection;
  }

  /** Each owner is told too, since it has its records in memory. */
  private async revoke(records: readonly RetryRecord[]): Promise<void> {
    const places = records.map((record) => ({ id: record.id, ...(this.places.get(record) as Place) }));
    for (const owner of new Set(places.map((place) => place.owner))) {
      await this.reach().tell(
        owner,
        places.filter((place) => place.owner === owner).map(({ id }) => id),
      );
    }
    await Promise.all(places.map(({ owner, slot }) => this.areas.remove(`waiting/${owner}`, slot)));
  }

  private posted(board: Board, name: string, text: string | undefined): void {
    if (this.phase === 'new' || this.phase === 'closed') return;
    if (board === 'owners' && this.phase === 'started') {
      if (name === this.own?.owner) this.own.marked(text);
      else this.adoption?.marked(name, text);
    }
    if (board !== 'ended') return;
    // The broker has taken a lost connection for this process's end.
    if (name === this.life && text !== undefined)
      this.reach()
        .post('ended', name)
        .catch(() => undefined);
    this.tellOfCrashes();
  }

  private reconnected(): void {
    const identity = this.context.member?.identity;
    if (identity !== undefined)
      this.reach()
        .post('service', 'identity', identity)
        .catch(() => undefined);
    if (this.phase === 'started') this.adoption?.watchAll();
    this.own?.reconnected();
    this.tellOfCrashes();
  }

  private tellOfCrashes(): void {
    const { ended, notes } = this.reach().boards;
    const dead = [...ended.keys()].filter((id) => id !== this.life);
    this.context.member?.crashed(new Map(dead.map((id) => [id, notes.get(id) ?? ''])));
  }

  private unusable(cause: unknown): OutcomesError {
    const { prefix } = this.context;
    const { description, options } = this.endpoint;
    const user = options.username === undefined ? '' : `  user ${options.username}\n`;
    const text =
      `The retained retry store does not work at ${description}: ${describeError(cause)}.\n` +
      `The broker must keep retained messages, and let this client read and write under '${prefix}'. ` +
      `For Mosquitto's ACL file:\n${user}  topic readwrite ${prefix}/#\n` +
      `Or set retryStore to a RedisRetryStore, a PostgresRetryStore, or 'memory', which loses waiting retries at exit.`;
    return new OutcomesError('STORE_FAILED', text, { cause });
  }
}
