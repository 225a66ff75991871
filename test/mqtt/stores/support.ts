import { randomUUID } from 'node:crypto';
import type { RetryRecord, RetryStore, ShelvedLetter } from 'nestjs-outcomes/mqtt';
import { type Clock, systemClock } from '../../../lib/core/clock.js';
import type { OutcomesError } from '../../../lib/core/errors.js';
import { until } from '../../support/wait.js';

export function record(overrides: Partial<RetryRecord> = {}): RetryRecord {
  return {
    id: randomUUID(),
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

/** Real time, `factor` times as fast, so that real servers can be seen through minutes. */
export function fastClock(factor: number): Clock {
  const start = Date.now();
  return {
    ...systemClock,
    now: () => start + (Date.now() - start) * factor,
    after: (ms, callback) => systemClock.after(ms / factor, callback),
  };
}

const opened: RetryStore[] = [];
export const closeReplicas = () => Promise.all(opened.splice(0).map((store) => store.close()));

/** A store with a stand-in for the consumer. */
export async function replica(
  store: RetryStore,
  {
    prefix,
    owner = 'svc-0',
    clock = systemClock,
    serves = () => true,
    room = Infinity,
  }: { prefix: string; owner?: string; clock?: Clock; room?: number; serves?: (handler: string) => boolean },
) {
  const held = new Map<string, RetryRecord>();
  const taken: RetryRecord[] = [];
  const errors: OutcomesError[] = [];
  opened.push(store);
  await store.open({ prefix, owner, clock, report: (error) => errors.push(error) });
  const park = (each: RetryRecord) => {
    held.set(each.id, each);
    // As the consumer does, it repeats a write that fails.
    return until(
      () =>
        store.park(each).then(
          () => true,
          () => false,
        ),
      30_000,
    );
  };
  store.watch({
    serves,
    isFull: () => held.size >= room,
    holds: (id) => held.has(id),
    take: (records) => records.forEach((each) => (taken.push(each), held.set(each.id, each))),
    storeLost: () => held.forEach((each) => void store.park(each).catch(() => undefined)),
  });
  const clear = (each: RetryRecord) => store.clear(each).then(() => held.delete(each.id));
  const parkAll = async (records: RetryRecord[]) => {
    for (let start = 0; start < records.length; start += 500)
      await Promise.all(records.slice(start, start + 500).map(park));
  };
  return { store, taken, errors, park, parkAll, clear };
}

export const idsOf = (records: { id: string }[]) => records.map(({ id }) => id).sort();
