import { randomUUID } from 'node:crypto';
import { type Clock, systemClock } from '../../lib/core/clock.js';
import type { OutcomesError } from '../../lib/core/errors.js';
import type { RetryRecord, ShelvedLetter } from '../../lib/store/record.js';
import { type Claim, Scheduler, type Service } from '../../lib/store/scheduler.js';
import type { StoreFactory } from '../../lib/store/store.js';

export function record(overrides: Partial<RetryRecord> = {}): RetryRecord {
  return {
    id: randomUUID(),
    messageId: randomUUID(),
    handler: 'readings',
    topic: 'meters/readings',
    body: Buffer.from([0xff, 0x0a, 0x00, 0x80]),
    properties: { userProperties: { tag: ['a', 'b'] }, correlationData: Buffer.from([1, 2]) },
    qos: 1,
    retained: false,
    firstReceivedAt: 1000,
    attempts: 1,
    dueAt: Date.now() + 3_600_000,
    publishCopy: true,
    history: { immediateReturns: 0, errors: 0 },
    ...overrides,
  };
}

export function letter(overrides: Partial<ShelvedLetter> = {}): ShelvedLetter {
  const { dueAt: _dueAt, publishCopy: _publishCopy, history: _history, ...message } = record();
  return { ...message, reason: 'no stock', deadAt: Date.now(), invalid: false, ...overrides };
}

export const many = <T>(length: number, make: (index: number) => T): T[] =>
  Array.from({ length }, (_, index) => make(index));

export const idsOf = (records: { id: string }[]) => records.map(({ id }) => id).sort();

/** Real time, `factor` times as fast, so that real servers can be seen through minutes. */
export function fastClock(factor: number): Clock {
  const start = Date.now();
  return {
    ...systemClock,
    now: () => start + (Date.now() - start) * factor,
    elapsed: () => performance.now() * factor,
    after: (ms, callback) => systemClock.after(ms / factor, callback),
  };
}

const opened: Scheduler[] = [];
export const closeReplicas = () => Promise.all(opened.splice(0).map((scheduler) => scheduler.close()));

export interface ReplicaOptions extends Partial<Omit<Service, 'limits'>> {
  prefix: string;
  handlers?: string[];
  limits?: Partial<Service['limits']>;
  /** Whether each record is cleared as soon as it is taken. Otherwise it stays claimed. */
  clears?: boolean;
}

/** A store under its scheduler, with a stand-in for the consumer. */
export async function replica(newStore: StoreFactory, options: ReplicaOptions) {
  const { handlers = ['readings'], clock = systemClock, clears = false, limits, ...service } = options;
  const claims: Claim[] = [];
  const taken: RetryRecord[] = [];
  const takenAt = new Map<string, number>();
  const errors: OutcomesError[] = [];
  const scheduler: Scheduler = new Scheduler(newStore, {
    identity: 'a test',
    replica: 'svc-0',
    clock,
    limits: { maxShelfBytes: 2 ** 30, ...limits },
    report: (error) => errors.push(error),
    handlersFor: () => [],
    run(claim) {
      claims.push(claim);
      taken.push(claim.record);
      takenAt.set(claim.record.id, clock.now());
      if (clears) scheduler.clear(claim);
    },
    ...service,
  });
  opened.push(scheduler);
  await scheduler.open();
  for (const name of handlers) scheduler.serve({ name, settings: { concurrency: 100 } } as never);
  scheduler.start();
  const confirmed = <T>(write: (item: T, done: () => void) => void, items: T[]) =>
    Promise.all(items.map((item) => new Promise<void>((done) => write(item, done))));
  return {
    scheduler,
    claims,
    taken,
    takenAt,
    errors,
    park: (...records: RetryRecord[]) => confirmed((each, done) => scheduler.park(undefined, [each], done), records),
    shelve: (...letters: ShelvedLetter[]) =>
      confirmed((each, done) => scheduler.shelve(undefined, each, done), letters),
    waiting: (handler = handlers[0]) => scheduler.state(handler).waiting,
    problems: () => scheduler.state(handlers[0]).problems.filter(Boolean),
    close: async () => {
      await scheduler.flush();
      await scheduler.close();
    },
  };
}
