import Denque from 'denque';
import { Alarm, type Timer } from '../../core/clock.js';
import type { DriverHost } from '../../core/driver.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import type { Claim } from '../../store/scheduler.js';
import type { MqttDelivery } from '../delivery.js';
import type { LinkError, LinkSource } from '../link.js';
import { onwardProperties, RETRY_ID_HEADER } from '../properties.js';

/** Copies come back through our own queue at the broker, where too many would push out fresh messages. */
const MAX_OUT = 50;
const RETURN_TIME = 3000;
/**
 * A broker that uses Nagle's algorithm, as Mosquitto does by default, holds copies back until its last PUBACK has had a
 * TCP acknowledgement, which takes 40 ms unless we send something. So a few more may go when the line stands still.
 */
const NUDGE = { after: 1, most: 5 };

interface Copy {
  readonly claim: Claim;
  readonly topic: string;
  /** False on a shared subscription, where any replica may get it. */
  readonly comesBack: boolean;
  /** When it is given up on: set when it joins the line, and again when it is sent. */
  deadline: number;
  readonly wasCutOff?: boolean;
}

/** Publishes the copies of due retries, and runs each retry once: when its copy is back, or else without it. */
export class Copies {
  private readonly line = new Denque<Copy>();
  /** In the order of their deadlines. */
  private readonly out = new Map<string, Copy>();
  private readonly deadline: Alarm;
  private isSending = false;
  private nudge: Timer | undefined;

  constructor(
    private readonly host: DriverHost<MqttDelivery>,
    private readonly connection: LinkSource,
    private readonly run: (claim: Claim) => void,
  ) {
    this.deadline = new Alarm(host.clock, () => this.giveUpOnOverdue());
  }

  send(claim: Claim, topic: string, comesBack: boolean): void {
    this.line.push({ claim, topic, comesBack, deadline: this.host.clock.elapsed() + RETURN_TIME });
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
  }

  /** Copies wait while there is no link. */
  sendNext(limit = MAX_OUT): void {
    const { clock } = this.host;
    // A publish that is refused at once comes back here; looping instead keeps the stack flat.
    if (this.isSending) return;
    this.isSending = true;
    while (this.connection.link && this.out.size < limit && !this.line.isEmpty()) {
      const copy = this.line.shift() as Copy;
      const { record } = copy.claim;
      const properties = onwardProperties(record, record.attempts, clock.now(), { [RETRY_ID_HEADER]: record.id });
      this.out.set(record.id, copy);
      this.deadline.ringBy((copy.deadline = clock.elapsed() + RETURN_TIME));
      this.connection.link.publish(
        { topic: copy.topic, payload: record.body, qos: record.qos, retain: false, properties },
        (error) => this.published(copy, error),
      );
    }
    this.isSending = false;
  }

  private published(copy: Copy, error: LinkError | undefined): void {
    const { id, handler } = copy.claim.record;
    if (this.out.get(id) !== copy) return;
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

  private giveUpOnOverdue(): void {
    const now = this.host.clock.elapsed();
    const overdue = [...this.out.values()].filter(({ deadline }) => deadline <= now);
    // Those in line would fare no better, and would wait this long for every fifty before them.
    while (
      overdue.length > 0 &&
      this.connection.link &&
      (this.line.peekFront()?.deadline ?? Infinity) <= now + RETURN_TIME / 2
    ) {
      this.run((this.line.shift() as Copy).claim);
    }
    for (const copy of overdue) if (this.out.has(copy.claim.record.id)) this.finish(copy);
    for (const { deadline } of this.out.values()) this.deadline.ringBy(deadline);
  }

  private finish({ claim }: Copy): void {
    this.out.delete(claim.record.id);
    this.run(claim);
    this.sendNext();
  }
}
