import { randomUUID } from 'node:crypto';
import { StoreOperations } from 'nestjs-outcomes/mqtt';
import { sharedIdentity } from '../../lib/store/names.js';
import type { Claim } from '../../lib/store/scheduler.js';
import { sleep, until } from '../support/wait.js';
import { DATABASES, MEMORY, RETAINED, type StoreServer } from './servers.js';
import { closeReplicas, fastClock, idsOf, letter, many, record, replica } from './support.js';

const due = (overrides = {}) => record({ dueAt: Date.now(), ...overrides });
const large = { body: Buffer.alloc(19_800, 'é') };

for (const [name, isAvailable, start] of [MEMORY, ...RETAINED, ...DATABASES]) {
  (isAvailable ? describe : describe.skip)(`the retry store: ${name}`, () => {
    let server: StoreServer;
    let prefix: string;
    const open = (options: object = {}) => replica(server.newStore, { prefix, ...options });
    const operate = async <T>(work: (operations: StoreOperations) => Promise<T>) => {
      const operations = await StoreOperations.open({ storePrefix: prefix, ...server.access });
      return work(operations).finally(() => operations.close());
    };
    const listed = () => operate((operations) => operations.waiting());
    beforeAll(async () => void (server = await start()), 60_000);
    beforeEach(() => void (prefix = `test/${randomUUID()}`));
    afterEach(closeReplicas);
    afterAll(() => server.stop());

    it('gives records back by due time, and none early', async () => {
      const { park, taken, takenAt, waiting, errors } = await open();
      const [late, soon, never] = [900, 300, 3_600_000].map((delay) => record({ dueAt: Date.now() + delay }));
      await park(late, soon, never);
      await until(() => taken.length === 2 && waiting() === 1);
      expect(taken).toEqual([soon, late]);
      for (const { id, dueAt } of taken) expect(takenAt.get(id)).toBeGreaterThanOrEqual(dueAt);
      expect(errors).toEqual([]);
    });

    it('gives the next process what was not cleared, whole', async () => {
      const first = await open();
      const kept = [due(), due(large), due({ body: Buffer.alloc(0), properties: {}, orderingKey: 'é\0' })];
      const [cleared, held] = [[due(), due(large)], due()];
      await first.park(...kept, ...cleared);
      await new Promise<void>((done) => first.scheduler.hold(held, done));
      await until(() => first.taken.length === 5);
      for (const claim of first.claims) if (idsOf(cleared).includes(claim.record.id)) first.scheduler.clear(claim);
      await first.close();

      const second = await open({ clears: true });
      await until(() => second.taken.length >= 4);
      await second.close();
      expect(second.taken).toHaveLength(4);
      expect(second.taken).toEqual(expect.arrayContaining([...kept, held]));
      expect(await listed()).toEqual([]);
    });

    it("puts a record's successor, or its letter, in its place", async () => {
      const { scheduler, park, claims, close } = await open();
      await park(due(), due());
      await until(() => claims.length === 2);
      const [next, dead] = [record(), letter()];
      scheduler.park(claims[0], [next]);
      scheduler.shelve(claims[1], dead, () => undefined);
      await close();
      expect(idsOf(await listed())).toEqual([next.id]);
      expect(idsOf(await operate((operations) => operations.deadLetters()))).toEqual([dead.id]);
    });

    it("recovers more than a page, or than the broker's queue holds, each once", async () => {
      const records = many(2500, () => due());
      const first = await open();
      first.scheduler.stop();
      await first.park(...records);
      await first.close();
      const second = await open({ clears: true });
      await until(() => second.taken.length >= records.length, 50_000);
      expect(idsOf(second.taken)).toEqual(idsOf(records));
    }, 60_000);

    it('gives each record of a replica that has gone to one of the others', async () => {
      const gone = await open({ replica: 'gone/1' });
      const [overdue, later] = [many(20, () => due()), record({ dueAt: 9e12 })];
      await gone.park(...overdue, later);
      await gone.close();

      const clock = name.startsWith('retained') ? { clock: fastClock(8) } : {};
      const [a, b] = await Promise.all(['a', 'b'].map((each) => open({ replica: each, clears: true, ...clock })));
      await until(() => a.taken.length + b.taken.length >= overdue.length, 25_000);
      await sleep(300);
      expect(idsOf([...a.taken, ...b.taken])).toEqual(idsOf(overdue));
      const owner = name.startsWith('retained') ? 'gone/1' : '';
      expect(await listed()).toMatchObject([{ id: later.id, owner }]);
    });

    it('shelves a letter, and replays it to a running replica as a first attempt', async () => {
      const running = await open();
      const [dead, other] = [letter({ attempts: 5, ...large }), letter({ handler: 'other', ...large })];
      await running.shelve(dead, other);
      await operate(async (operations) => {
        const { body, reason, attempts } = dead;
        expect(await operations.deadLetter(dead.id)).toMatchObject({ body, reason, attempts });
        expect(await operations.replay('all', { handler: 'readings' })).toBe(1);
        expect(idsOf(await operations.deadLetters())).toEqual([other.id]);
      });
      await operate(async (operations) => {
        expect(await operations.purge(other.messageId)).toBe(1);
        await expect(operations.deadLetter(other.id)).rejects.toMatchObject({ code: 'NOT_FOUND' });
      });
      expect(await until(() => running.taken[0])).toMatchObject({ body: dead.body, attempts: 0, publishCopy: false });
    });

    it('replays letters in their order, with their first arrival', async () => {
      const { scheduler, shelve, taken } = await open({ clears: true });
      const dead = { reason: 'no', invalid: false };
      const letters = many(700, (n) => scheduler.shelf.letterOf(letter({ firstReceivedAt: n }), dead));
      await shelve(...letters);
      expect(await operate((operations) => operations.replay('all'))).toBe(700);
      await until(() => taken.length === 700, 25_000);
      expect(taken.map(({ firstReceivedAt }) => firstReceivedAt)).toEqual(many(700, Number));
    }, 60_000);

    it("runs and purges a running replica's waiting records", async () => {
      const { park, taken, waiting, close } = await open({ clears: true });
      const [run, purged, left] = [record(large), record(large), record()];
      await park(run, purged, left);
      await operate(async (operations) => {
        expect([await operations.runWaiting(run.messageId), await operations.purgeWaiting(purged.id)]).toEqual([1, 1]);
        await expect(operations.purgeWaiting(purged.id)).rejects.toMatchObject({ code: 'NOT_FOUND' });
      });
      await until(() => taken.length > 0 && waiting() === 1);
      await close();
      expect(taken).toMatchObject([{ messageId: run.messageId, attempts: 1, body: run.body }]);
      expect(idsOf(await listed())).toEqual([left.id]);
    });

    it('keeps a new record waiting at maxPending, until another has gone', async () => {
      const { scheduler, park, claims, problems } = await open({ limits: { maxPending: 2 } });
      await park(due(), due());
      const third = park(record());
      await until(() => claims.length === 2);
      expect(problems()).toEqual([expect.stringContaining('maxPending (2)')]);
      scheduler.clear(claims[0]);
      await third;
      expect(problems()).toEqual([]);
    });

    it('takes records and letters along from a former prefix', async () => {
      const formerPrefix = prefix;
      const before = await open();
      const [waiting, dead] = [record({ dueAt: Date.now() + 1500 }), letter(large)];
      await Promise.all([before.park(waiting), before.shelve(dead)]);
      await before.close();
      prefix += '-group';
      const after = await open({ formerPrefix });
      expect(await until(() => after.taken[0])).toEqual(waiting);
      expect(after.takenAt.get(waiting.id)).toBeGreaterThanOrEqual(waiting.dueAt);
      expect(idsOf(await operate((operations) => operations.deadLetters()))).toEqual([dead.id]);
      prefix = formerPrefix;
      await until(() => operate(async (all) => (await all.waiting()).length + (await all.deadLetters()).length === 0));
    });

    it("takes nothing from another service's group that has its former name", async () => {
      const other = await open({ identity: sharedIdentity('a test') });
      const waiting = record();
      await other.park(waiting);
      await open({ prefix: `${prefix}-group`, formerPrefix: prefix });
      await sleep(1000);
      expect(idsOf(await listed())).toEqual([waiting.id]);
    });

    it('makes each record due only once, though those that run are parked again meanwhile', async () => {
      let runs = 0;
      const run = (claim: Claim) => (runs++, failing.scheduler.park(claim, [record()]));
      const failing = await open({ run });
      await failing.park(...many(1200, () => record()));
      const onProgress = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 150);
      expect(await operate((operations) => operations.runWaiting('all', { onProgress }))).toBe(1200);
      await until(() => runs >= 1200, 20_000);
      expect(runs).toBe(1200);
    }, 60_000);

    it('takes a delay of any length', async () => {
      await (await open()).park(record({ dueAt: Number.MAX_VALUE }));
      expect((await listed())[0].dueAt.getUTCFullYear()).toBe(9999);
    });

    it('tells an operator of a service that it has never had', async () => {
      await (await open()).close();
      expect(await listed()).toEqual([]);
      prefix += '-typo';
      await expect(listed()).rejects.toMatchObject({ code: 'NOT_FOUND', message: expect.stringContaining(prefix) });
    });
  });
}
