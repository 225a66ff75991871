import { jest } from '@jest/globals';
import { checkMqttOptions } from '../../../lib/mqtt/options.js';
import { Areas } from '../../../lib/mqtt/retained-store/areas.js';
import { RetainedStore } from '../../../lib/mqtt/retained-store/retained-store.js';
import { decodeLetter, decodeRetry } from '../../../lib/store/record-format.js';
import { MemoryMqtt } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import { closeReplicas, idsOf, letter, many, record, replica } from '../../store/support.js';

// A day of heartbeats takes a while on a busy machine.
jest.setTimeout(120_000);

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
let clock: PausedClock;
let broker: MemoryMqtt;
beforeEach(() => void (broker = new MemoryMqtt((clock = new PausedClock()))));
afterEach(closeReplicas);

function newProcess() {
  const process = broker.newProcess();
  const runtime = { clock, connectors: { mqtt: process.connector, pubsub: undefined } };
  const { endpoint } = checkMqttOptions({ url: 'mqtt://127.0.0.1:1' }, runtime);
  return { newStore: () => new RetainedStore(endpoint), crash: () => process.sever() };
}

async function open(owner: string, options: object = {}) {
  const { newStore, crash } = newProcess();
  const opened = await replica(newStore, { prefix: 'svc', replica: owner, clock, ...options });
  await clock.settle();
  return { ...opened, crash };
}
const dueIn = (ms: number, overrides = {}) => record({ dueAt: clock.now() + ms, ...overrides });
const shelf = () => broker.retained('svc/~outcomes/letters/#').map(({ payload }) => decodeLetter(payload));
const stored = () => broker.retained('svc/~outcomes/waiting/#').map(({ payload }) => decodeRetry(payload));

describe('the retained store, over time', () => {
  it("adopts each of a crashed replica's records once, within a minute of its due time", async () => {
    const [gone, a, b] = [await open('gone'), await open('a'), await open('b')];
    const records = [0, 10_000, 5 * MINUTE, 2 * HOUR].map((delay) => dueIn(delay));
    await gone.park(...records);
    gone.crash();
    for (const [index, { dueAt }] of records.entries()) {
      await clock.advance(dueAt + MINUTE - 1 - clock.now());
      expect(idsOf([...a.taken, ...b.taken])).toEqual(idsOf(records.slice(0, Math.max(index + 1, 2))));
    }
    expect(broker.retained('svc/~outcomes/+/gone/#')).toEqual([]);
  });

  it('hands records over within seconds at a graceful stop', async () => {
    const [leaving, staying] = [await open('leaving'), await open('staying')];
    const waiting = dueIn(2000);
    await leaving.park(waiting);
    await leaving.close();
    await clock.advance(2000);
    expect(staying.taken).toEqual([waiting]);
  });

  it('takes nothing from a replica that is alive, however overdue its records are', async () => {
    const [slow, other] = [await open('slow'), await open('other')];
    await slow.park(dueIn(0));
    await clock.advance(HOUR);
    expect(other.taken).toEqual([]);
  });

  it('leaves later records to an owner that comes back, and goes on when the adopter dies too', async () => {
    const [first, adopter] = [await open('svc-0'), await open('adopter')];
    const [soon, later] = [dueIn(0), dueIn(HOUR)];
    await first.park(soon, later);
    first.crash();
    await clock.advance(10 * MINUTE);
    const back = await open('svc-0');
    await clock.advance(2 * HOUR);
    expect([adopter.taken, back.taken]).toEqual([[soon], [later]]);

    adopter.crash();
    await clock.advance(MINUTE);
    expect(back.taken).toEqual([later, soon]);
  });

  it.each([
    ['stops', 1],
    ['dies', 30_000],
  ])('takes over the records of a twin with its client id soon after that %s', async (end, time) => {
    const [old, fresh] = [await open('svc-0'), await open('svc-0')];
    await clock.advance(5 * MINUTE);
    const waiting = dueIn(0);
    await old.park(waiting);
    await (end === 'stops' ? old.close() : old.crash());
    await clock.advance(time);
    expect(fresh.taken).toEqual([waiting]);
  });

  it('takes nothing from a twin that is alive, which would double every retry', async () => {
    const twins = [await open('svc-0'), await open('svc-0')];
    await clock.advance(5 * MINUTE);
    await twins[0].park(dueIn(2 * MINUTE));
    await clock.advance(2 * HOUR);
    expect(twins.map(({ taken }) => taken.length)).toEqual([1, 0]);
  });

  it('stops adopting at maxPendingBytes', async () => {
    const [gone, adopter] = [await open('gone'), await open('adopter', { limits: { maxPendingBytes: 50_000 } })];
    await gone.park(...many(3000, () => dueIn(50_000, { body: Buffer.alloc(1000) })));
    await gone.close();
    await clock.advance(3000);
    // It looks at the limit once a page.
    expect(adopter.waiting()).toBeGreaterThan(30);
    expect(adopter.waiting()).toBeLessThan(500);
  });

  it('clears finished records while the broker refuses new ones', async () => {
    const { scheduler, park, claims } = await open('svc-0');
    await park(...many(10, () => dueIn(1)));
    await clock.advance(1);
    const next = dueIn(HOUR);
    jest.spyOn(Areas.prototype, 'put').mockRejectedValue(new Error('quota exceeded'));
    scheduler.park(claims[0], [next]);
    for (const claim of claims.slice(1)) scheduler.clear(claim);
    await clock.advance(MINUTE).finally(() => jest.restoreAllMocks());
    expect(stored()).toEqual([claims[0].record]);
    await clock.advance(MINUTE);
    expect(stored()).toEqual([next]);
  });

  it('keeps a record with no handler for a replica that has one, and shelves it only after a day', async () => {
    const next = await open('svc-0', { handlers: ['new', 'removed'] });
    const [wanted, unwanted] = [dueIn(0, { handler: 'new' }), dueIn(0, { handler: 'removed' })];
    await next.park(wanted, unwanted);
    next.crash();
    const old = await open('svc-0');
    await clock.advance(HOUR);
    expect(old.problems()).toEqual([expect.stringMatching(/Retries of the handler '(new|removed)' are overdue/)]);
    const newer = await open('svc-1', { handlers: ['new'] });
    await clock.advance(22 * HOUR);
    expect([old.taken, newer.taken, shelf()]).toEqual([[], [wanted], []]);
    await clock.advance(HOUR + 3 * MINUTE);
    expect(shelf()).toMatchObject([
      { id: unwanted.id, reason: expect.stringMatching(/no replica has had its handler/) },
    ]);
    expect(old.problems()).toEqual([]);
  });

  it('gives a replica with the handler time to start after a long outage', async () => {
    const before = await open('svc-0');
    await before.park(dueIn(-2 * DAY));
    before.crash();
    await open('svc-0', { handlers: ['other'] });
    await clock.advance(30 * MINUTE);
    expect(shelf()).toEqual([]);
  });

  it('leaves a mark on what it was adopting when it stopped', async () => {
    const [leaving, adopter] = [await open('leaving'), await open('adopter')];
    const waiting = dueIn(0);
    await leaving.park(waiting);
    await leaving.close();
    broker.onPublish(
      ({ topic }) => topic.includes('waiting/adopter') && clock.linger(0, () => void adopter.scheduler.close()),
    );
    await clock.advance(2000);
    const last = await open('last');
    await clock.advance(MINUTE);
    expect(last.taken).toEqual([waiting]);
    expect(broker.retained('svc/~outcomes/waiting/adopter/#')).toEqual([]);
  });

  it.each([{ handlers: ['other'] }, { limits: { maxPending: 0 } }])(
    'gives the one replica that can take a record its turn, beside %p',
    async (unable) => {
      const [gone, able] = [await open('gone'), await open('able')];
      const others = [await open('a', unable), await open('b', unable)];
      const waiting = dueIn(0);
      await gone.park(waiting);
      gone.crash();
      await clock.advance(5 * MINUTE);
      expect([able, ...others].map(({ taken }) => taken)).toEqual([[waiting], [], []]);
    },
  );

  it('parks again, and says so, when the broker has lost its data', async () => {
    const { park, errors } = await open('svc-0');
    await park(dueIn(HOUR));
    await clock.settle();
    broker.wipe();
    await clock.advance(5000);
    expect(stored()).toHaveLength(1);
    expect(errors.map(({ code }) => code)).toEqual(['STORE_LOST']);
  });

  it('keeps a letter for 14 days, and reads no body meanwhile', async () => {
    const { shelve } = await open('svc-0');
    await shelve(letter({ deadAt: clock.now() }));
    const [{ topic }] = broker.retained('svc/~outcomes/letters/#');
    // A body that was read would be reported.
    broker.publish({ topic, payload: Buffer.from('damaged'), retain: true });
    const { errors } = await open('svc-1');
    await clock.advance(14 * DAY - 1);
    expect([broker.retained(topic).length, errors]).toEqual([1, []]);
    await clock.advance(HOUR + MINUTE);
    expect(broker.retained().map((each) => each.topic)).toEqual(['svc/~outcomes/service/identity']);
  });

  it("keeps the newest 10,000 of a handler's invalid messages, and spends no other letter on them", async () => {
    const { shelve, errors } = await open('svc-0');
    const others = [letter(), letter({ invalid: true, handler: 'other' })];
    const flood = many(10_002, () => letter({ invalid: true }));
    await shelve(...others, ...flood);
    await clock.settle();
    expect(idsOf(shelf())).toEqual(idsOf([...others, ...flood.slice(2)]));
    expect(errors).toMatchObject([{ code: 'LETTER_DISCARDED' }, { handler: 'readings' }]);
  });

  it('reports a record that it cannot read, leaves it, and recovers the rest', async () => {
    const first = await open('svc-0');
    const [good, newer] = [dueIn(0), dueIn(0)];
    await first.park(good, newer);
    first.crash();
    const { topic } = broker.retained('svc/~outcomes/waiting/#').find(({ payload }) => payload.includes(newer.id))!;
    broker.publish({ topic, payload: Buffer.from('{"v":2}\nsecret'), retain: true });

    const second = await open('svc-0', { clears: true });
    await clock.advance(MINUTE - 1);
    expect(second.taken).toEqual([good]);
    expect(second.errors).toMatchObject([{ code: 'RECORD_UNREADABLE', message: expect.stringMatching(/version 2/) }]);
    const left = broker.retained('svc/~outcomes/+/svc-0/#').map((each) => each.topic);
    expect(left.sort()).toEqual(['svc/~outcomes/owners/svc-0', topic]);
  });

  it("leaves only the service's name on the broker once its records are cleared", async () => {
    const { park } = await open('svc-0', { clears: true });
    await park(dueIn(0));
    await clock.advance(10_000);
    expect(broker.retained().map(({ topic }) => topic)).toEqual(['svc/~outcomes/service/identity']);
  });
});

describe('the topics of waiting records', () => {
  it('are used again, as Mosquitto 2.0.11 keeps memory for each that it has seen', async () => {
    const { park, taken } = await open('svc-0', { clears: true });
    await clock.advance(2 * MINUTE);
    const topics = new Set<string>();
    broker.onPublish(({ topic }) => topic.includes('/waiting/') && topics.add(topic));
    for (let round = 0; round < 50; round++) {
      await park(...many(10, () => dueIn(1)));
      await clock.advance(6000);
    }
    expect([new Set(idsOf(taken)).size, topics.size]).toEqual([500, 10]);
  });

  it("are not once an adopter may have read them, so its late clear takes no other record's place", async () => {
    const { park } = await open('svc-0', { clears: true });
    await clock.advance(2 * MINUTE);
    await park(dueIn(1));
    const [{ topic }] = broker.retained('svc/~outcomes/waiting/#');
    broker.publish({ topic: 'svc/~outcomes/owners/svc-0', payload: Buffer.from('adopter 1'), retain: true });
    await clock.advance(6000);
    const later = dueIn(HOUR);
    await park(later);
    broker.publish({ topic, payload: Buffer.alloc(0), retain: true });
    expect(stored()).toEqual([later]);
  });

  it('are not once an operator has listed them, so a late purge takes no other record either', async () => {
    const { park, close } = await open('svc-0', { clears: true });
    await clock.advance(2 * MINUTE);
    await park(dueIn(1));
    const operator = newProcess().newStore();
    await operator.open({ prefix: 'svc', clock, report: () => undefined });
    const { value: listed } = await operator.list('toRemove')[Symbol.asyncIterator]().next();
    await clock.advance(6000);
    const later = dueIn(HOUR);
    await park(later);
    await close();
    await operator.write({ remove: [listed[0].record] });
    await clock.settle();
    expect(stored()).toEqual([later]);
  });
});
