import { ClockScope, systemClock } from '../../core/clock.js';
import { ConfigurationError, OutcomesError } from '../../core/errors.js';
import { NO_HISTORY } from '../../core/message.js';
import type { Endpoint } from '../connection/endpoint.js';
import { checkMqttOptions } from '../options.js';
import type { Backend } from '../stores/backend.js';
import { decodeLetter } from '../stores/record-format.js';
import { isRecordId, newRecordId } from '../stores/record-id.js';
import { Records } from '../stores/records.js';
import { RedisBackend } from '../stores/redis/redis-backend.js';
import { RetainedBackend } from '../stores/retained/retained-backend.js';
import { messageIdOf, type RetryRecord, type ShelvedLetter, type StoredMessage } from '../stores/retry-store.js';
import { defaultStorePrefix } from '../stores/store-topics.js';
import { Drain } from './drain.js';
import type {
  DeadLetterSummary,
  DrainOptions,
  OperationsOptions,
  Selection,
  ShelvedMessage,
  WaitingSummary,
} from './model.js';

/** Lists, replays and purges what a service's retry store holds. The service may be running or not. */
export class StoreOperations {
  static async open(options: OperationsOptions): Promise<StoreOperations> {
    const { service, storePrefix, retryStore, onWarning, ...connection } = options;
    const prefix = storePrefix ?? (service && defaultStorePrefix(service));
    if (!prefix) throw new ConfigurationError("Give 'service', which is the group or client id, or 'storePrefix'.");
    const endpoint = (): Endpoint => checkMqttOptions(connection as { url: string }).endpoint;
    const backend: Backend = retryStore ? new RedisBackend(retryStore.client) : new RetainedBackend(endpoint());
    const context = { prefix, clock: new ClockScope(systemClock), report: (error: Error) => onWarning?.(error) };
    const operations = new StoreOperations(new Records(backend, context), context.clock, endpoint, {
      prefix,
      group: service,
    });
    try {
      await backend.open(context, { marked: () => undefined, reconnected: () => undefined });
    } catch (error) {
      await operations.close();
      throw error;
    }
    return operations;
  }

  private constructor(
    private readonly records: Records,
    private readonly clock: ClockScope,
    private readonly endpoint: () => Endpoint,
    private readonly service: { prefix: string; group: string | undefined },
  ) {}

  /** The `storePrefix` that it works under. */
  get prefix(): string {
    return this.service.prefix;
  }

  /** The soonest first. */
  async waiting(selection: Selection = {}): Promise<WaitingSummary[]> {
    const found: WaitingSummary[] = [];
    for (const name of (await this.records.backend.marks()).keys()) {
      const owner = decodeURIComponent(name);
      for await (const page of this.records.waiting(name)) {
        for (const record of select(page, selection)) {
          found.push({ ...summaryOf(record), owner, dueAt: new Date(record.dueAt) });
        }
        selection.onProgress?.(found.length);
      }
    }
    return found.sort((a, b) => a.dueAt.getTime() - b.dueAt.getTime());
  }

  /** The oldest first. */
  async deadLetters(selection: Selection = {}): Promise<DeadLetterSummary[]> {
    const found: DeadLetterSummary[] = [];
    await this.each('all', selection, async (letters) => void found.push(...letters.map(letterSummaryOf)));
    return found.sort((a, b) => a.deadAt.getTime() - b.deadAt.getTime());
  }

  /** Rejects with `NOT_FOUND` for an id that is not on the shelf, as `replay` and `purge` do. */
  async deadLetter(id: string): Promise<ShelvedMessage> {
    const [letter] = await this.lettersOf(id);
    const { userProperties: headers = {}, contentType } = letter.properties;
    const firstReceivedAt = new Date(letter.firstReceivedAt);
    return { ...letterSummaryOf(letter), headers, contentType, firstReceivedAt, body: letter.body };
  }

  /** Gives a letter, or `'all'`, back to its own handler as a first attempt. Resolves to how many. */
  replay(id: string, selection: Selection = {}): Promise<number> {
    const now = this.clock.now();
    const giveBack = async (letters: ShelvedLetter[]): Promise<void> => {
      await this.records.offer(letters.map((letter) => asFirstAttempt(letter, now)));
      await this.remove(letters);
    };
    // One that dies again meanwhile may land in a page that is still to come. It is known by its new arrival time.
    return this.each(id, selection, giveBack, ({ firstReceivedAt }) => firstReceivedAt !== now);
  }

  /** Deletes a letter, or `'all'`, for good. Resolves to how many. */
  purge(id: string, selection: Selection = {}): Promise<number> {
    return this.each(id, selection, (letters) => this.remove(letters));
  }

  /** Hands what a retired client id's session holds to the running service, and ends it. Resolves to how many. */
  async drain(clientId: string, options: DrainOptions = {}): Promise<number> {
    const { records, clock, service } = this;
    if (!service.group)
      throw new ConfigurationError('A drain needs the service too, to leave its shared subscriptions.');
    return new Drain(this.endpoint().with({ clientId }), { records, clock, ...service }, options).run();
  }

  async close(): Promise<void> {
    await this.records.backend.close();
    this.clock.end();
  }

  /** `id` is one letter's, or 'all'. */
  private async each(
    id: string,
    selection: Selection,
    act: (letters: ShelvedLetter[]) => Promise<void>,
    isWanted: (letter: ShelvedLetter) => boolean = () => true,
  ): Promise<number> {
    let count = 0;
    for await (const page of id === 'all' ? this.records.letters() : [await this.lettersOf(id)]) {
      const letters = select(page, selection).filter(isWanted);
      await act(letters);
      count += letters.length;
      selection.onProgress?.(count);
    }
    return count;
  }

  /** `id` is a letter's own, or its message's, which the log names. Several handlers may have shelved one message. */
  private async lettersOf(id: string): Promise<ShelvedLetter[]> {
    const letters: ShelvedLetter[] = [];
    if (isRecordId(id)) {
      const entry = await this.records.backend.get('dead', id);
      if (entry) return [decodeLetter(entry.bytes)];
      for await (const page of this.records.letters())
        letters.push(...page.filter(({ messageId }) => messageId === id));
    }
    if (letters.length > 0) return letters;
    throw new OutcomesError('NOT_FOUND', `The shelf has no dead letter '${id}'.`);
  }

  private async remove(letters: readonly ShelvedLetter[]): Promise<void> {
    await Promise.all(letters.map(({ id }) => this.records.backend.remove('dead', id)));
  }
}

function select<T extends StoredMessage>(page: T[], { handler }: Selection): T[] {
  return handler === undefined ? page : page.filter((message) => message.handler === handler);
}

function summaryOf(message: StoredMessage): Omit<WaitingSummary, 'owner' | 'dueAt'> {
  const { id, handler, topic, attempts, body } = message;
  return { id, messageId: messageIdOf(message), handler, topic, attempts, bytes: body.length };
}

function letterSummaryOf(letter: ShelvedLetter): DeadLetterSummary {
  return { ...summaryOf(letter), reason: letter.reason, deadAt: new Date(letter.deadAt) };
}

function asFirstAttempt(letter: ShelvedLetter, now: number): RetryRecord {
  const { handler, topic, body, properties, qos, retained } = letter;
  const ids = { id: newRecordId(), messageId: messageIdOf(letter) };
  const message = { ...ids, handler, topic, body, properties, qos, retained, firstReceivedAt: now };
  return { ...message, attempts: 0, dueAt: now, publishCopy: false, history: NO_HISTORY };
}
