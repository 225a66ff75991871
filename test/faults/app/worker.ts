import { join } from 'node:path';
import { HandlerOutcome } from 'nestjs-outcomes';
import { sleep } from '../../support/wait.js';
import { type Ended, History } from '../history.js';
import { draw } from '../random.js';
import { Ledger } from './ledger.js';
import { HISTORY_FILE, type ReplicaSettings } from './settings.js';

const LONGEST_WORK = 100;
/** The default backoff of 1 s, less its jitter. */
const SHORTEST_BACKOFF = 800;

type Result = Pick<Ended, 'outcome' | 'dueAt'>;

/** Handles jobs and records each run. One in ten is retried, one in thirty twice, and another one in fifty throws. */
export class Worker {
  private readonly history: History;
  private readonly ledger: Ledger;

  constructor(private readonly settings: ReplicaSettings) {
    this.history = new History(join(settings.folder, HISTORY_FILE));
    this.ledger = new Ledger(join(settings.folder, 'ledger'));
  }

  async handle(id: number, attempt: number): Promise<HandlerOutcome> {
    const run = { id, replica: this.settings.replica, attempt };
    const startedAt = Date.now();
    this.history.add({ type: 'started', ...run, at: startedAt });
    await sleep(draw(this.settings.scenario.seed, 'work', id) * LONGEST_WORK);

    const at = Date.now();
    const { outcome, dueAt } = this.decide(id, at);
    this.history.add({ type: 'ended', ...run, at, startedAt, outcome, dueAt });
    if (outcome === 'throw') throw new Error('a planned failure');
    return dueAt === undefined ? HandlerOutcome.ack() : HandlerOutcome.retryAfter(dueAt - at);
  }

  /** A job that comes early is put off again, so a duplicate cannot hide the loss of its retry by finishing it. */
  private decide(id: number, now: number): Result {
    const { setbacks, readyAt } = this.ledger.read(id);
    if (now < readyAt) return { outcome: 'retry', dueAt: readyAt };
    const result = this.plan(id, setbacks, now);
    if (result.dueAt !== undefined) this.ledger.write(id, { setbacks: setbacks + 1, readyAt: result.dueAt });
    return result;
  }

  private plan(id: number, setbacks: number, now: number): Result {
    const { seed, longestDelay } = this.settings.scenario;
    const retries = Number(id % 10 === 0) + Number(id % 30 === 0);
    if (setbacks < retries) {
      return { outcome: 'retry', dueAt: now + 1 + Math.floor(draw(seed, 'delay', id, setbacks) * longestDelay) };
    }
    return id % 50 === 5 && setbacks === 0 ? { outcome: 'throw', dueAt: now + SHORTEST_BACKOFF } : { outcome: 'ack' };
  }
}
