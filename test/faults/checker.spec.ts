import { check, type Findings, type Transport } from './checker.js';
import type { Ended, Fault, FaultKind, HistoryEvent } from './history.js';

const published: HistoryEvent = { type: 'published', ids: [1], at: 0 };

interface RunDetails {
  attempt?: number;
  replica?: number;
}

const started = (at: number, { attempt = 1, replica = 0 }: RunDetails = {}) =>
  ({ type: 'started', id: 1, replica, attempt, at }) as const;

/** A run of message 1 that takes 10 ms. */
function run(at: number, result: Pick<Ended, 'outcome' | 'dueAt'>, details?: RunDetails): HistoryEvent[] {
  const start = started(at, details);
  return [start, { ...start, ...result, type: 'ended', startedAt: at, at: at + 10 }];
}

const acks = (at: number, details?: RunDetails) => run(at, { outcome: 'ack' }, details);
const retries = (at: number, dueAt: number, details?: RunDetails) => run(at, { outcome: 'retry', dueAt }, details);
const fault = (kind: FaultKind, from: number, replica?: number): Fault => ({
  type: 'fault',
  kind,
  replica,
  from,
  to: from + 50,
});

function judge(transport: Transport, ...events: (HistoryEvent | HistoryEvent[])[]): Findings {
  return check([published, ...events.flat()], transport);
}

const earliness = ({ early, earlyAfterFault }: Findings) => ({ early: early.length, earlyAfterFault });
const ON_TIME = { early: 0, earlyAfterFault: 0 };
const ALLOWED = { early: 0, earlyAfterFault: 1 };
const VIOLATION = { early: 1, earlyAfterFault: 0 };

describe.each<Transport>(['mqtt', 'pubsub'])('the checker, on %s', (transport) => {
  it('finds nothing wrong with retries that come at their time', () => {
    const throws = run(1000, { outcome: 'throw', dueAt: 2000 }, { attempt: 2 });
    expect(judge(transport, retries(100, 1000), throws, acks(2000, { attempt: 3 }))).toEqual({
      confirmed: 1,
      retried: 1,
      threw: 1,
      faults: 0,
      faultsMidHandler: 0,
      lost: [],
      early: [],
      earlyAfterFault: 0,
      duplicates: 0,
      flooded: [],
    });
  });

  it.each([
    ['never delivered', []],
    ['killed in its handler', [started(100), fault('sigkill', 105, 0)]],
    ['put off, and never back', [...retries(100, 1000), fault('sigkill', 500, 0)]],
  ])('counts a message as lost that was %s', (_, events) => {
    expect(judge(transport, events).lost).toEqual([1]);
  });

  it('holds a message to account once it has been seen, confirmed or not', () => {
    expect(check(retries(100, 1000), transport)).toMatchObject({ confirmed: 0, lost: [1] });
  });

  it('finds a retry that is one millisecond early', () => {
    expect(judge(transport, retries(100, 1000), acks(999, { attempt: 2 })).early).toEqual([
      started(999, { attempt: 2 }),
    ]);
  });

  it('finds a backoff that is cut short', () => {
    const throws = run(100, { outcome: 'throw', dueAt: 900 });
    expect(earliness(judge(transport, throws, acks(200, { attempt: 2 })))).toEqual(VIOLATION);
  });

  it('finds an early second retry after a punctual first', () => {
    const events = [retries(100, 1000), retries(1000, 2000, { attempt: 2 }), acks(1500, { attempt: 3 })];
    expect(earliness(judge(transport, ...events))).toEqual(VIOLATION);
  });

  it.each([
    ['a crash of its replica', fault('sigkill', 200, 0), ALLOWED],
    ['a cut of its replica', fault('cut', 200, 0), ALLOWED],
    ['a stop of its replica while it is cut off', fault('sigterm-while-cut', 200, 0), ALLOWED],
    ['a restart of the broker', fault('broker-restart', 200), ALLOWED],
    ['a graceful stop', fault('sigterm', 200, 0), VIOLATION],
    ['a crash of another replica', fault('sigkill', 200, 2), VIOLATION],
    ['a crash that came later', fault('sigkill', 600, 0), VIOLATION],
    ['a crash before it was published', fault('sigkill', -100, 0), VIOLATION],
  ])('judges a redelivery inside the delay, given %s', (_, cause, expected) => {
    expect(earliness(judge(transport, retries(100, 1000), cause, acks(500)))).toEqual(expected);
  });

  it("does not take a duplicate's punctual retry for an early one", () => {
    const twins = [started(100), started(101), retries(100, 1000)[1], retries(101, 1000)[1]];
    const later = [retries(1000, 2000, { attempt: 2 }), retries(1020, 2000, { attempt: 2 })];
    expect(earliness(judge(transport, twins, ...later))).toEqual(ON_TIME);
  });

  it('counts duplicates, and calls them a flood where no crash or lost connection accounts for them', () => {
    const twice = [acks(100), acks(300)];
    const fiveTimes = [...twice, acks(400), acks(500), acks(600)];
    expect(judge(transport, ...twice, fault('cut', 200, 0))).toMatchObject({ duplicates: 1, flooded: [] });
    expect(judge(transport, ...twice, fault('sigterm', 200, 0))).toMatchObject({ duplicates: 1, flooded: [1] });
    expect(judge(transport, ...twice, fault('cut', 900, 0))).toMatchObject({ duplicates: 1, flooded: [1] });
    expect(judge(transport, ...fiveTimes, fault('cut', 200, 0))).toMatchObject({ duplicates: 4, flooded: [1] });
  });

  it('counts the faults that found a handler running', () => {
    const faults = [fault('cut', 105, 0), fault('cut', 105, 1), fault('cut', 200, 0)];
    expect(judge(transport, acks(100), faults)).toMatchObject({ faults: 3, faultsMidHandler: 1 });
  });
});

describe('the checker, on MQTT alone', () => {
  it('lets no crash excuse a parked retry that runs early', () => {
    const events = [retries(100, 1000), fault('sigkill', 200, 0), acks(500, { attempt: 2 })];
    expect(earliness(judge('mqtt', ...events))).toEqual(VIOLATION);
  });

  it('lets no crash during the first delay excuse a rerun in the second', () => {
    const events = [retries(100, 1000), retries(1000, 2000, { attempt: 2 }), acks(1500, { attempt: 2 })];
    expect(earliness(judge('mqtt', ...events, fault('sigkill', 500, 0)))).toEqual(VIOLATION);
    expect(earliness(judge('mqtt', ...events, fault('sigkill', 1015, 0)))).toEqual(ALLOWED);
  });
});

describe('the checker, on Pub/Sub alone', () => {
  it('lets no crash before the hold excuse its early end', () => {
    expect(earliness(judge('pubsub', fault('sigkill', 10, 0), retries(100, 1000), acks(500)))).toEqual(VIOLATION);
  });

  it('lets a graceful stop cut a delay to 600 s, and no further', () => {
    const stopped = [retries(100, 900_000), fault('sigterm', 1000, 0)];
    expect(earliness(judge('pubsub', ...stopped, acks(601_000)))).toEqual(ALLOWED);
    expect(earliness(judge('pubsub', ...stopped, acks(600_999)))).toEqual(VIOLATION);
  });
});

it("tells a record that comes again on MQTT from a duplicate's parked retry, only after a fault", () => {
  const [second, third] = [{ attempt: 2 }, { attempt: 3 }];
  const before = [retries(100, 400), retries(400, 9000, second)];
  const after = [retries(4000, 9000), retries(4200, 9000, second), acks(9000, second), acks(9000, third)];
  expect(earliness(judge('mqtt', ...before, fault('sigkill', 405, 0), ...after))).toEqual({
    early: 0,
    earlyAfterFault: 2,
  });
  expect(earliness(judge('mqtt', ...before, ...after))).toEqual({ early: 2, earlyAfterFault: 0 });
});

it.each([
  ['is allowed with a store', 6000, 120, 1, 0],
  ['is early without one', Infinity, 120, 1, 1],
  ['is early where its first delay was only held', 9000, 120, 1, 1],
  ['is early where the crash came long after the parking', 6000, 5000, 1, 1],
  ['is early where it is the parked retry itself', 6000, 120, 3, 1],
])(
  'a Pub/Sub message that comes again in its second delay, after a crash, %s',
  (_, parksOver, crashAt, attempt, early) => {
    const asks = (replica: number, nth: number, at: number, dueAt: number) => [
      { type: 'started', id: 1, replica, attempt: nth, at },
      { type: 'ended', id: 1, replica, attempt: nth, startedAt: at, at: at + 100, outcome: 'retry', dueAt },
    ];
    const history = [
      ...asks(0, 1, 0, 8000),
      { type: 'fault', kind: 'sigkill', replica: 0, from: crashAt, to: crashAt + 50 },
      ...asks(1, 2, 8000, 12_000),
      { type: 'started', id: 1, replica: 1, attempt, at: 10_000 },
    ];
    expect(check(history as never, 'pubsub', parksOver).early).toHaveLength(early);
  },
);
