import type { Ended, Fault, HistoryEvent, Started } from './history.js';

export type Transport = 'mqtt' | 'pubsub';

/** The longest lease that Pub/Sub lets a stopping process leave behind. */
const LONGEST_LEASE = 600_000;
/** One fault can leave a message in three places: at the broker, in its record, and in the record's successor. */
const DUPLICATES_PER_FAULT = 3;
/** Far more than it takes to store a retry and acknowledge its message. */
const PARKING_TIME = 1000;

export interface Findings {
  confirmed: number;
  /** Messages whose handler returned `retryAfter`. */
  retried: number;
  threw: number;
  faults: number;
  /** Faults that found a handler running on a replica that they hit. */
  faultsMidHandler: number;
  /** Messages that were confirmed or seen, and never acknowledged by their handler. */
  lost: number[];
  /** Deliveries inside a delay that no fault accounts for. */
  early: Started[];
  earlyAfterFault: number;
  /** Successful runs beyond each message's first. */
  duplicates: number;
  /** Messages with more duplicates than the crashes and lost connections in their lifetime account for. */
  flooded: number[];
}

interface Story {
  publishedAt?: number;
  runs: (Started | Ended)[];
}

type Delay = Ended & { dueAt: number };

/** Judges a whole history, whose events are in the order in which they happened. Pub/Sub parks delays over `parksOver`. */
export function check(history: readonly HistoryEvent[], transport: Transport, parksOver = Infinity): Findings {
  const faults = history.filter((event) => event.type === 'fault');
  const findings: Findings = {
    confirmed: 0,
    retried: 0,
    threw: 0,
    faults: faults.length,
    faultsMidHandler: faults.filter((fault) => foundHandlerRunning(fault, history)).length,
    lost: [],
    early: [],
    earlyAfterFault: 0,
    duplicates: 0,
    flooded: [],
  };
  for (const [id, story] of storiesOf(history)) {
    const ends = story.runs.filter((event) => event.type === 'ended');
    const acks = ends.filter(({ outcome }) => outcome === 'ack');
    if (story.publishedAt !== undefined) findings.confirmed++;
    if (ends.some(({ outcome }) => outcome === 'retry')) findings.retried++;
    if (ends.some(({ outcome }) => outcome === 'throw')) findings.threw++;
    if (acks.length === 0) findings.lost.push(id);
    if (acks.length > 1) {
      const lifetime = { from: firstSeen(story), to: acks[acks.length - 1].at };
      const causes = faults.filter((fault) => isAbrupt(fault) && overlaps(fault, lifetime));
      findings.duplicates += acks.length - 1;
      if (acks.length - 1 > causes.length * DUPLICATES_PER_FAULT) findings.flooded.push(id);
    }
    // One acknowledgement that is cut off brings back one original.
    let hasReturned = false;
    for (const { start, delay } of earlyStarts(story, transport)) {
      const allows = transport === 'mqtt' ? allowsEarlyOnMqtt : allowsEarlyOnPubSub;
      if (faults.some((fault) => allows(fault, start, delay, story))) findings.earlyAfterFault++;
      else if (!hasReturned && (hasReturned = faults.some((fault) => cutsOffAck(fault, start, story, parksOver))))
        findings.earlyAfterFault++;
      else findings.early.push(start);
    }
  }
  return findings;
}

function storiesOf(history: readonly HistoryEvent[]): Map<number, Story> {
  const stories = new Map<number, Story>();
  const storyOf = (id: number): Story => stories.get(id) ?? stories.set(id, { runs: [] }).get(id)!;
  for (const event of history) {
    if (event.type === 'published') for (const id of event.ids) storyOf(id).publishedAt = event.at;
    else if (event.type !== 'fault') storyOf(event.id).runs.push(event);
  }
  return stories;
}

/** The deliveries that came during a delay. A duplicate has delays of its own, and each delay that ends allows one. */
function* earlyStarts({ runs }: Story, transport: Transport): Generator<{ start: Started; delay: Delay }> {
  const open = new Set<Delay>();
  for (const event of runs) {
    if (event.type === 'ended') {
      if (isDelay(event)) open.add(event);
      continue;
    }
    // On Pub/Sub each process counts attempts by itself, so they do not tell which delay a delivery follows.
    const followed = [...open].filter(({ attempt }) => transport === 'pubsub' || attempt + 1 === event.attempt);
    const over = followed.find(({ dueAt }) => dueAt <= event.at);
    // An attempt whose outcome was never stored comes again from its old record, and uses up no duplicate's delay.
    const rerun = [...open].find(({ attempt, dueAt }) => attempt === event.attempt && dueAt > event.at);
    if (transport === 'mqtt' && !over && rerun) {
      yield { start: event, delay: rerun };
      continue;
    }
    const cutShort = followed.at(-1) ?? [...open].findLast(({ dueAt }) => dueAt > event.at);
    if (!over && cutShort) yield { start: event, delay: cutShort };
    if (followed.length > 0) open.delete(over ?? cutShort!);
  }
}

/**
 * A parked retry keeps its due time through any fault. Only an earlier attempt may come again, and only if a fault hit
 * a replica that ran it while it was unacknowledged.
 */
function allowsEarlyOnMqtt(fault: Fault, start: Started, delay: Delay, story: Story): boolean {
  if (start.attempt > delay.attempt || !isAbrupt(fault)) return false;
  const before = story.runs.filter(isDelay).find(({ attempt }) => attempt + 1 === start.attempt);
  const unacknowledged = { from: before?.dueAt ?? firstSeen(story), to: start.at };
  return overlaps(fault, unacknowledged) && (hits(fault, delay.replica) || hits(fault, start.replica));
}

/** A delay lives in the lease of the replica that holds it, so only a fault there, during the hold, may end it. */
function allowsEarlyOnPubSub(fault: Fault, start: Started, delay: Delay): boolean {
  if (!hits(fault, delay.replica) || !overlaps(fault, { from: delay.startedAt, to: start.at })) return false;
  return isAbrupt(fault) || start.at - fault.from >= LONGEST_LEASE;
}

/**
 * A message that is parked and not yet acknowledged comes again as a first attempt, in whichever delay it is by then.
 * Its first long delay is the one that took it from the service.
 */
function cutsOffAck(fault: Fault, start: Started, { runs }: Story, parksOver: number): boolean {
  const parked = runs.filter(isDelay).find(({ at, dueAt }) => dueAt - at > parksOver);
  if (!parked || start.attempt !== 1 || !isAbrupt(fault) || !hits(fault, parked.replica)) return false;
  return overlaps(fault, { from: parked.startedAt, to: Math.min(parked.at + PARKING_TIME, start.at) });
}

function foundHandlerRunning(fault: Fault, history: readonly HistoryEvent[]): boolean {
  // No handler of the suite runs for this long, so an older one was killed.
  const since = fault.from - 1000;
  let running = 0;
  for (const event of history) {
    if (event.type === 'fault' || event.type === 'published') continue;
    if (event.at > fault.from || !hits(fault, event.replica)) continue;
    if (event.type === 'started' && event.at > since) running++;
    if (event.type === 'ended' && event.startedAt > since) running--;
  }
  return running > 0;
}

function firstSeen({ publishedAt, runs }: Story): number {
  return publishedAt ?? runs[0].at;
}

function isDelay(event: Started | Ended): event is Delay {
  return event.type === 'ended' && event.dueAt !== undefined;
}

/** A crash or a lost connection, as opposed to a graceful stop. */
function isAbrupt({ kind }: Fault): boolean {
  return kind !== 'sigterm';
}

function hits(fault: Fault, replica: number): boolean {
  return fault.replica === undefined || fault.replica === replica;
}

function overlaps(fault: Fault, { from, to }: { from: number; to: number }): boolean {
  return fault.from <= to && from <= fault.to;
}
