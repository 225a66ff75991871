import { sleep, type Timer, toElapsed } from '../../core/clock.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { decodeRetry, readEntry } from '../../store/record-format.js';
import type { Member, StoreContext } from '../../store/store.js';
import type { Areas } from './areas.js';
import { type Found, foundAs, type OwnRecords } from './own-records.js';
import { BEAT, FREE, SILENCE } from './presence.js';
import type { StoreConnection } from './store-connection.js';

/** Replicas that mark an owner together all see the last mark after this long, and only its writer goes on. */
const CONTEST = 1000;
/** Later records are left where they are, for an owner that comes back. */
const HORIZON = 60_000;
const UNREADABLE_RECHECK = 3_600_000;

/** Times on the scale of `elapsed`, for the records that a sweep has left. */
interface Left {
  /** When the first is due. */
  dueAt: number;
  /** When this replica can do something about one whose handler it does not have. */
  helpAt: number;
}

/** Watches the other owners' marks, and looks after the records of one that has gone by marking it in its place. */
export class Adoption {
  /** Each owner's timer, or 'ours' while this replica looks after it. */
  private readonly owners = new Map<string, Timer | 'ours'>();
  /** The owners that this replica has had a turn on and left overdue records to, for want of a handler or of room. */
  private readonly passedOn = new Map<string, Left>();

  constructor(
    private readonly connection: StoreConnection,
    private readonly areas: Areas,
    private readonly own: OwnRecords,
    private readonly context: StoreContext & { member: Member },
  ) {}

  /** Starts every other owner's silence afresh. */
  watchAll(): void {
    for (const [owner, mark] of this.connection.boards.owners) if (owner !== this.own.owner) this.marked(owner, mark);
  }

  marked(owner: string, mark: string | undefined): void {
    const state = this.owners.get(owner);
    if (state === 'ours') return;
    state?.cancel();
    if (mark === undefined) {
      this.owners.delete(owner);
      this.passedOn.delete(owner);
    } else
      this.owners.set(
        owner,
        this.context.clock.after(this.waitFor(owner, mark), () => void this.takeTurn(owner)),
      );
  }

  private waitFor(owner: string, mark: string): number {
    const left = this.passedOn.get(owner);
    if (mark === FREE || !left) return mark === FREE ? 0 : SILENCE;
    // Those that have not had a turn go first.
    const helpIn = this.own.presence.signature.isOn(mark) ? left.helpAt - this.context.clock.elapsed() : Infinity;
    return Math.min(SILENCE + BEAT, helpIn);
  }

  private async takeTurn(owner: string): Promise<void> {
    let mark: string | undefined;
    this.owners.set(owner, 'ours');
    this.passedOn.delete(owner);
    try {
      await this.lookAfter(owner);
      mark = this.connection.boards.owners.get(owner);
    } catch (cause) {
      const text = `The waiting retries of '${owner}' could not be adopted yet: ${describeError(cause)}`;
      this.context.report(new OutcomesError('STORE_FAILED', text, { cause }));
      mark = 'unknown';
    }
    this.owners.delete(owner);
    this.marked(owner, mark);
  }

  private async lookAfter(owner: string): Promise<void> {
    const { connection } = this;
    const { clock } = this.context;
    const { signature } = this.own.presence;
    const isOurs = (): boolean => signature.isOn(connection.boards.owners.get(owner));
    await connection.post('owners', owner, signature.next());
    await sleep(clock, CONTEST);
    // A long sweep must not look like silence.
    const stillOurs = async (): Promise<boolean> => {
      if (!isOurs()) return false;
      await connection.post('owners', owner, signature.next());
      return true;
    };
    for (let dueAt = -Infinity; await stillOurs(); await sleep(clock, BEAT)) {
      if (dueAt > clock.elapsed() + 2 * BEAT) continue;
      const left = await this.sweep(owner, stillOurs);
      dueAt = left.dueAt;
      if (dueAt === Infinity) return isOurs() ? connection.post('owners', owner) : undefined;
      if (dueAt <= clock.elapsed()) return void this.passedOn.set(owner, left);
    }
  }

  /** Takes what falls due soon. */
  private async sweep(owner: string, stillOurs: () => Promise<boolean>): Promise<Left> {
    const { clock, member, report } = this.context;
    const left = { dueAt: Infinity, helpAt: Infinity };
    const announce = (): Promise<void> => this.connection.tell(owner);
    const moved: Found[] = [];
    let movedBytes = 0;
    try {
      for await (const page of this.areas.scan(`waiting/${owner}`, announce)) {
        const now = clock.elapsed();
        const wanted = page.flatMap((entry) => {
          const record = readEntry(entry, decodeRetry, report);
          const dueAt = record ? toElapsed(clock, record.dueAt) : now + UNREADABLE_RECHECK;
          const helpAt = record && !member.serves(record) ? member.consider(record) : undefined;
          if (record && (helpAt ?? dueAt - HORIZON) <= now) return [foundAs(entry, record)];
          left.dueAt = Math.min(left.dueAt, dueAt);
          left.helpAt = Math.min(left.helpAt, helpAt ?? Infinity);
          return [];
        });
        if (member.isFull(moved.length, movedBytes) || !(await stillOurs())) return { dueAt: now, helpAt: Infinity };
        if (wanted.length > 0) await this.own.adopt(owner, wanted, moved);
        for (const { bytes } of wanted) movedBytes += bytes.length;
      }
      return left;
    } finally {
      this.own.take(moved);
    }
  }
}
