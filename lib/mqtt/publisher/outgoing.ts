import type { Clock, Timer } from '../../core/clock.js';
import { formatDuration } from '../../core/duration.js';
import { PublishError } from '../../core/errors.js';
import type { PublishDone } from '../../nest/publisher.js';
import { Reason } from '../connection/link-errors.js';
import type { MqttLink, OutboundPacket } from '../link.js';

interface Unconfirmed {
  readonly packet: OutboundPacket;
  readonly done: PublishDone<void>;
  readonly needsSubscriber: boolean;
  readonly deadline: number;
}

/** The publishes that the broker has not confirmed. Each new link gets them again, in order, until their time is up. */
export class Outgoing {
  private readonly unconfirmed = new Set<Unconfirmed>();
  private link: MqttLink | undefined;
  private timer: Timer | undefined;

  /** `problem` says why there is no link. */
  constructor(
    private readonly clock: Clock,
    private readonly timeout: number,
    private readonly problem: () => Error | undefined,
  ) {}

  add(packet: OutboundPacket, needsSubscriber: boolean, done: PublishDone<void>): void {
    const entry = { packet, done, needsSubscriber, deadline: this.clock.elapsed() + this.timeout };
    this.unconfirmed.add(entry);
    this.timer ??= this.clock.after(this.timeout, () => this.expire());
    if (this.link) this.send(this.link, entry);
  }

  setLink(link: MqttLink | undefined): void {
    this.link = link;
    if (link) for (const entry of Array.from(this.unconfirmed)) this.send(link, entry);
  }

  failAll(): void {
    for (const entry of this.unconfirmed) this.fail(entry, 'the publisher closed before the broker confirmed it');
  }

  private send(link: MqttLink, entry: Unconfirmed): void {
    link.publish(entry.packet, (error, reasonCode) => {
      if (error?.refused) this.fail(entry, error.message, error);
      else if (entry.needsSubscriber && reasonCode === Reason.noSubscriber) this.fail(entry, 'it has no subscriber');
      else if (!error && this.unconfirmed.delete(entry)) entry.done(undefined);
    });
  }

  /** They share one timeout, and so expire in order. */
  private expire(): void {
    this.timer = undefined;
    for (const entry of this.unconfirmed) {
      const left = entry.deadline - this.clock.elapsed();
      if (left > 0) return void (this.timer ??= this.clock.after(left, () => this.expire()));
      this.fail(entry, `the broker did not confirm it in ${formatDuration(this.timeout)}`);
    }
  }

  private fail(entry: Unconfirmed, reason: string, refusal?: Error): void {
    if (!this.unconfirmed.delete(entry)) return;
    const problem = refusal ? undefined : this.problem();
    const text = `Cannot publish to '${entry.packet.topic}': ${reason}.${problem ? ` ${problem.message}` : ''}`;
    entry.done(new PublishError('PUBLISH_FAILED', text, refusal ?? problem));
  }
}
