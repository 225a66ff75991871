import { formatDuration } from '../../core/duration.js';
import type { Dead, Precaution, Retry, Settlement } from '../../core/message.js';
import { longestBackoff } from '../../core/policy.js';
import { Schedule } from '../../core/schedule.js';
import { LIMITS, messageBytes } from '../client/limits.js';
import { DelayBeyondLeaseError } from '../errors.js';
import type { Acker } from './acker.js';
import type { Attempts } from './attempts.js';
import type { SubscriptionContext } from './context.js';
import { KeyLanes } from './key-lanes.js';
import type { Lease, LeasedMessage, MessageOwner } from './lease.js';
import type { Leases } from './leases.js';
import { publishLetter } from './letter-topic.js';
import type { Parking } from './parking.js';

/** What the service itself can wait out when a process stops. A longer delay needs the store to survive that. */
const LONGEST_HOLD_BESIDE_A_STORE = LIMITS.maxAckDeadlineSeconds * 1000;
/** For the service's clock, which gives the publish time. */
const CLOCK_SKEW = 60_000;

export interface SettlerParts {
  readonly leases: Leases;
  readonly acker: Acker;
  readonly attempts: Attempts;
  readonly parking: Parking | undefined;
  /** Whether the service may be keeping the order of keys. */
  isOrdered(): boolean;
  /** A lease has ended, or has become a hold. */
  changed(lease: Lease): void;
  /** The first of its ordering key may run. */
  next(lease: Lease): void;
}

/** Carries out each delivery's settlement: an ack, a hold and a nack, a record in the store, or a letter. */
export class Settler implements MessageOwner {
  readonly lanes: KeyLanes<Lease>;
  private readonly holds: Schedule<Lease>;
  /** The deliveries whose records the store has yet to confirm. */
  private readonly parking = new Set<Lease>();
  private isStopping = false;

  constructor(
    private readonly context: SubscriptionContext,
    private readonly parts: SettlerParts,
  ) {
    this.holds = new Schedule(context.clock, (lease) => this.handBack(lease, 0));
    this.lanes = new KeyLanes(context.clock, {
      run: (lease) => parts.next(lease),
      hold: (lease) => this.hold(lease),
      handBack: (lease, seconds) => this.giveUpLease(lease, seconds),
      gaveUp: ({ route }) => {
        const text = 'a retried message has not come back to this process, so later ones of its ordering key go on.';
        context.report('ORDER_SKIPPED', text, undefined, route);
      },
    });
  }

  /** Once it is acknowledged, the next message of its key would pass it. */
  mayPark({ content }: LeasedMessage): boolean {
    return this.parts.parking !== undefined && !(content.orderingKey && this.parts.isOrdered());
  }

  precautionFor(message: LeasedMessage): Precaution | undefined {
    const crashes = this.parts.parking?.scheduler.crashes;
    if (!crashes?.isAlert || message.deliveryAttempt === 1) return undefined;
    const isNewer = message.delivery.publishTime.getTime() > crashes.noticedAt + CLOCK_SKEW;
    return isNewer ? undefined : crashes.precautionFor(message, [message.lease.id]);
  }

  settle(message: LeasedMessage, settlement: Settlement): void {
    const { lease } = message;
    if (settlement.action === 'ack') return this.ack(lease);
    lease.attempted(message.delivery.attempt, settlement.history);
    if (settlement.action === 'dead') return this.deadLetter(message, settlement);
    const { name, settings } = lease.route;
    if (settlement.refusedDelay !== undefined) {
      this.context.host.report(new DelayBeyondLeaseError(name, settlement.refusedDelay, settings.maxLease));
    }
    const isLong = settlement.delay > Math.min(LONGEST_HOLD_BESIDE_A_STORE, settings.maxLease);
    if (isLong && this.mayPark(message)) this.park(message, settlement);
    else this.retry(lease, settlement.delay);
  }

  release({ lease }: LeasedMessage): void {
    this.handBack(lease, 0);
  }

  /** Leaves each delay to the service, which brings the message back to whoever is listening then. */
  stop(): void {
    this.isStopping = true;
    for (const lease of this.holds.clear()) this.handOver(lease);
  }

  /** For when the store has had its last chance: the service keeps what it can of the delays that were not stored. */
  giveUpParking(): void {
    if (this.parking.size === 0) return;
    const text = `the retry store did not confirm ${this.parking.size} retries before the close, so they go back to Pub/Sub.`;
    this.context.report('SHUTDOWN_INCOMPLETE', text);
    for (const lease of this.parking) this.handOver(lease);
  }

  private ack(lease: Lease): void {
    if (!lease.message) return;
    this.parts.leases.ack(lease);
    this.parts.changed(lease);
    if (lease.key !== undefined) this.lanes.finished(lease);
  }

  private retry(lease: Lease, delay: number): void {
    if (!lease.message) return;
    lease.dueAt = this.context.clock.elapsed() + delay;
    if (delay === 0) return this.handBack(lease, 0);
    if (this.isStopping) return this.handOver(lease);
    this.hold(lease);
    this.holds.add(lease);
    if (lease.key !== undefined) this.lanes.held(lease);
  }

  private park(message: LeasedMessage, retry: Retry): void {
    const { lease } = message;
    lease.dueAt = this.context.clock.elapsed() + retry.delay;
    this.parking.add(lease);
    this.parts.parking?.park(message, retry, () => {
      this.parking.delete(lease);
      this.ack(lease);
      // Until the ack is out, a crash leaves the message both at the service and in the store.
      this.parts.acker.hurry();
    });
  }

  private hold(lease: Lease): void {
    this.parts.leases.hold(lease, messageBytes((lease.message as LeasedMessage).content));
    this.parts.changed(lease);
  }

  private handOver(lease: Lease): void {
    const seconds = Math.ceil(Math.max(lease.dueAt - this.context.clock.elapsed(), 0) / 1000);
    const longest = LIMITS.maxAckDeadlineSeconds;
    if (seconds > longest) {
      const text =
        `the server is stopping, so a message with ${formatDuration(seconds * 1000)} of its delay left ` +
        `comes back in ${longest}s, the longest that Pub/Sub waits.`;
      this.context.report('DELAY_CUT_SHORT', text, undefined, lease.route);
    }
    this.handBack(lease, Math.min(seconds, longest));
  }

  private handBack(lease: Lease, seconds: number): void {
    if (lease.key === undefined) this.giveUpLease(lease, seconds);
    else this.lanes.handBack(lease, seconds);
  }

  private giveUpLease(lease: Lease, seconds: number): void {
    if (!this.parts.leases.has(lease)) return;
    this.parts.attempts.remember(lease);
    this.parts.leases.handBack(lease, seconds);
    this.parts.changed(lease);
  }

  private deadLetter(message: LeasedMessage, dead: Dead): void {
    const { acker, parking } = this.parts;
    const { lease } = message;
    const topic = lease.route.settings.deadLetterTopic;
    if (topic !== undefined) {
      const published = publishLetter(this.context, message, topic, dead.reason);
      acker.track(published.then((delay) => (delay === undefined ? this.ack(lease) : this.retry(lease, delay))));
    } else if (parking) parking.shelve(message, dead, () => this.ack(lease));
    else this.keepAtService(message, dead.reason);
  }

  private keepAtService({ lease, deliveryAttempt }: LeasedMessage, reason: string): void {
    // Past the highest cap that a policy can have, the service is not forwarding, and nacks would spin.
    const hasPolicy = deliveryAttempt > 0 && deliveryAttempt <= LIMITS.maxDeliveryAttempts;
    const delay = hasPolicy ? 0 : longestBackoff(lease.route.settings);
    const next = hasPolicy
      ? "is nacked toward the subscription's dead-letter policy"
      : `comes back in ${formatDuration(delay)}`;
    const text = `it has no 'deadLetterTopic', so a dead letter ${next}: ${reason}`;
    this.context.report('NO_DEAD_LETTER_TOPIC', text, undefined, lease.route);
    this.retry(lease, delay);
  }
}
