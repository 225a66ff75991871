import { jest } from '@jest/globals';
import { checkMqttOptions } from '../../../lib/mqtt/options.js';
import { createStore } from '../../../lib/mqtt/stores/create-store.js';
import { decodeLetter } from '../../../lib/mqtt/stores/record-format.js';
import { MemoryMqtt } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { PausedClock } from '../../../lib/testing/paused-clock.js';
import { closeReplicas, idsOf, letter, record, replica } from './support.js';

// A day of heartbeats takes a while on a busy machine.
jest.setTimeout(120_000);

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
let clock: PausedClock;
let broker: MemoryMqtt;
beforeEach(() => void (broker = new MemoryMqtt((clock = new PausedClock()))));
afterEach(closeReplicas);

async function open(owner: string, options: object = {}) {
  const process = broker.newProcess();
  const runtime = { clock, connectors: { mqtt: process.connector, pubsub: undefined } };
  const store = createStore('retained', checkMqttOptions({ url: 'mqtt://127.0.0.1:1' }, runtime).endpoint, runtime);
  const opened = await replica(store, { prefix: 'svc', owner, clock, ...options });
  await clock.settle();
  return { ...opened, crash: () => process.sever() };
}
const dueIn = (ms: number, overrides = {}) => record({ dueAt: clock.now() + ms, ...overrides });
const shelf = () => broker.retained('svc/~outcomes/dead/#').map(({ payload }) => decodeLetter(payload));

describe('the retained store, over time', () => {
  it("adopts each of a crashed replica's records once, within a minute of its due time", async () => {
    const [gone, a, b] = [await open('gone'), await open('a'), await open('b')];
    const records = [0, 10_000, 5 * MINUTE, 2 * HOUR].map((delay) => dueIn(delay));
    await gone.parkAll(records);
    gone.crash();
    for (const [index, { dueAt }] of records.entries()) {
      await clock.advance(dueAt + MINUTE - 1 - clock.now());
      expect(idsOf([...a.taken, ...b.taken])).toEqual(idsOf(records.slice(0, Math.max(index + 1, 2))));
    }
    expect(broker.retained('svc/~outcomes/+/gone/#')).toEqual([]);
  });

  it('hands records over within seconds at a graceful stop', async () => {
    const [leaving, staying] = [await open('leaving'), await open('staying')];
    const waiting = dueIn(5000);
    await leaving.park(waiting);
    await leaving.store.close();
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
    await first.parkAll([soon, later]);
    first.crash();
    await clock.advance(10 * MINUTE);
    const back = await open('svc-0');
    await clock.advance(2 * HOUR);
    expect([adopter.taken, back.taken]).toEqual([[soon], [later]]);

    adopter.crash();
    await clock.advance(MINUTE);
    expect(back.taken).toEqual([later, soon]);
  });

  it('keeps a record with no handler for a replica that has one, and shelves it only after a day', async () => {
    const next = await open('svc-0');
    const [wanted, unwanted] = [dueIn(0, { handler: 'new' }), dueIn(0, { handler: 'removed' })];
    await next.parkAll([wanted, unwanted]);
    next.crash();
    const old = await open('svc-0', { serves: () => false });
    await clock.advance(HOUR);
    const newer = await open('svc-1', { serves: (handler: string) => handler === 'new' });
    await clock.advance(22 * HOUR);
    expect([old.taken, newer.taken, shelf()]).toEqual([[], [wanted], []]);
    await clock.advance(HOUR + 2 * MINUTE);
    expect(shelf()).toMatchObject([
      { id: unwanted.id, reason: expect.stringMatching(/no replica has had its handler/) },
    ]);
  });

  it('gives a replica with the handler time to start after a long outage', async () => {
    const before = await open('svc-0');
    await before.park(dueIn(-2 * DAY));
    before.crash();
    await open('svc-0', { serves: () => false });
    await clock.advance(30 * MINUTE);
    expect(shelf()).toEqual([]);
  });

  it('leaves a mark on what it was adopting when it stopped', async () => {
    const [leaving, adopter] = [await open('leaving'), await open('adopter')];
    const waiting = dueIn(0);
    await leaving.park(waiting);
    await leaving.store.close();
    broker.onPublish(
      ({ topic }) => topic.includes('waiting/adopter') && clock.linger(0, () => void adopter.store.close()),
    );
    await clock.advance(2000);
    const last = await open('last');
    await clock.advance(MINUTE);
    expect(last.taken).toEqual([waiting]);
    expect(broker.retained('svc/~outcomes/waiting/adopter/#')).toEqual([]);
  });

  it.each([{ serves: () => false }, { room: 0 }])(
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
    expect(broker.retained('svc/~outcomes/waiting/#')).toHaveLength(1);
    expect(errors.map(({ code }) => code)).toEqual(['STORE_LOST']);
  });

  it('keeps a letter for 14 days', async () => {
    const { store } = await open('svc-0');
    await store.shelve(letter({ deadAt: clock.now() }));
    await clock.advance(14 * DAY - 1);
    expect(shelf()).toHaveLength(1);
    await clock.advance(HOUR + MINUTE);
    expect(shelf()).toEqual([]);
  });

  it("keeps the newest 10,000 of a handler's invalid messages, and spends no other letter on them", async () => {
    const { store, errors } = await open('svc-0');
    const others = [letter(), letter({ invalid: true, handler: 'other' })];
    const flood = Array.from({ length: 10_002 }, () => letter({ invalid: true }));
    await Promise.all([...others, ...flood].map((each) => store.shelve(each)));
    await clock.settle();
    expect(idsOf(shelf())).toEqual(idsOf([...others, ...flood.slice(2)]));
    expect(errors).toMatchObject([{ code: 'LETTER_DISCARDED' }, { handler: 'readings' }]);
  });

  it('reports a record that it cannot read, leaves it, and recovers the rest', async () => {
    const first = await open('svc-0');
    const [good, newer] = [dueIn(0), dueIn(0)];
    await first.parkAll([good, newer]);
    first.crash();
    const { topic } = broker.retained('svc/~outcomes/waiting/#').find((each) => each.topic.endsWith(newer.id))!;
    broker.publish({ topic, payload: Buffer.from('{"v":2}\nsecret'), retain: true });

    const second = await open('svc-0');
    await second.clear(good);
    await clock.advance(MINUTE - 1);
    expect(second.taken).toEqual([good]);
    expect(second.errors).toMatchObject([{ code: 'RECORD_UNREADABLE', message: expect.stringMatching(/version 2/) }]);
    expect(
      broker
        .retained()
        .map((each) => each.topic)
        .sort(),
    ).toEqual(['svc/~outcomes/owners/svc-0', topic]);
  });

  it('leaves nothing on the broker once its records are cleared', async () => {
    const { park, clear } = await open('svc-0');
    const done = dueIn(0);
    await park(done);
    await clear(done);
    await clock.advance(10_000);
    expect(broker.retained()).toEqual([]);
  });
});
