import Denque from 'denque';
import type { Timer } from '../../core/clock.js';
import type { DriverHost } from '../../core/driver.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { Schedule } from '../../core/schedule.js';
import type { MqttDelivery } from '../delivery.js';
import type { LinkError, MqttLink } from '../link.js';
import type { PendingRetry } from './pending.js';
import { onwardProperties, RETRY_ID_HEADER } from './properties.js';

/** Copies come back through our own queue at the broker, where too many would push out fresh messages. */
const MAX_OUT = 50;
const RETURN_TIME = 3000;
/**
 * A broker that uses Nagle's algorithm, as Mosquitto does by default, holds copies back until its last PUBACK has had a
 * TCP acknowledgement, which takes 40 ms unless we send something. So a few more may go when the line stands still.
 */
const NUDGE = { after: 1, most: 5 };

export interface Copy {
  readonly retry: PendingRetry;
  readonly topic: string;
  /** False on a shared subscription, where any replica may get it. */
  readonly comesBack: boolean;
  wasCutOff?: boolean;
}

/** Publishes the copies of due retries, and runs each retry once: when its copy is back, or else without it. */
export class Copies {
  private readonly line = new Denque<Copy>();
  private readonly out = new Map<string, Copy>();
  private readonly deadlines: Schedule<{ dueAt: number; copy: Copy }>;
  private link: MqttLink | undefined;
  private isSending = false;
  private nudge: Timer | undefined;

  constructor(
    private readonly host: DriverHost<MqttDelivery>,
    private readonly run: (retry: PendingRetry) => void,
  ) {
    this.deadlines = new Schedule(host.clock, ({ copy }) => this.giveUpOn(copy));
  }

  /** Copies wait while there is no link. */
  setLink(link: MqttLink | undefined): void {
    this.link = link;
    this.sendNext();
  }

  send(copy: Copy): void {
    this.line.push(copy);
    this.sendNext();
  }

  /** A copy has arrived. Only the holder of its record runs it. */
  returned(id: string): void {
    const copy = this.out.get(id);
    if (copy) this.finish(copy);
  }

  stop(): void {
    this.line.clear();
    this.out.clear();
    this.deadlines.clear();
  }

  private sendNext(limit = MAX_OUT): void {
    // A publish that is refused at once comes back here; looping instead keeps the stack flat.
    if (this.isSending) return;
    this.isSending = true;
    while (this.link && this.out.size < limit && !this.line.isEmpty()) {
      const copy = this.line.shift() as Copy;
      const { record } = copy.retry;
      const now = this.host.clock.now();
      const properties = onwardProperties(record, record.attempts, now, { [RETRY_ID_HEADER]: record.id });
      this.out.set(record.id, copy);
      this.deadlines.add({ dueAt: now + RETURN_TIME, copy });
      this.link.publish(
        { topic: copy.topic, payload: record.body, qos: record.qos, retain: false, properties },
        (error) => this.published(copy, error),
      );
    }
    this.isSending = false;
  }

  private published(copy: Copy, error: LinkError | undefined): void {
    const { id, handler } = copy.retry.record;
    if (!this.isOut(copy)) return;
    if (!error && copy.comesBack) return this.nudgeSoon();
    // Some brokers refuse a publish by closing the connection, so a copy gets only one more chance.
    if (error && !error.refused && !copy.wasCutOff) {
      this.out.delete(id);
      this.line.unshift({ ...copy, wasCutOff: true });
      return void this.host.clock.linger(0, () => this.sendNext());
    }
    if (error) {
      const text =
        `the copy of a retry could not be published to '${copy.topic}', so the retry runs from its record: ` +
        `${describeError(error)}. Allow the publish, or set retryTopic: false.`;
      this.host.report(new OutcomesError('COPY_FAILED', text, { handler, cause: error }));
    }
    this.finish(copy);
  }

  private nudgeSoon(): void {
    if (this.nudge || this.line.isEmpty()) return;
    this.nudge = this.host.clock.linger(NUDGE.after, () => {
      this.nudge = undefined;
      this.sendNext(Math.min(this.out.size + 1, MAX_OUT + NUDGE.most));
    });
  }

  private giveUpOn(copy: Copy): void {
    if (!this.isOut(copy)) return;
    // Those in line would fare no better, and would wait this long for every fifty before them.
    const overdue = this.host.clock.now() - RETURN_TIME;
    const late: Copy[] = [];
    while (this.link && (this.line.peekFront()?.retry.dueAt ?? Infinity) <= overdue)
      late.push(this.line.shift() as Copy);
    this.finish(copy);
    for (const { retry } of late) this.run(retry);
  }

  private finish(copy: Copy): void {
    this.out.delete(copy.retry.record.id);
    this.run(copy.retry);
    this.sendNext();
    // The deadlines would keep finished records in memory.
    if (this.out.size === 0) this.deadlines.clear();
  }

  private isOut(copy: Copy): boolean {
    return this.out.get(copy.retry.record.id) === copy;
  }
}
