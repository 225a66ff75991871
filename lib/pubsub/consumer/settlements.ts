import { formatDuration } from '../../core/duration.js';
import { describeError, InvalidMessageError } from '../../core/errors.js';
import { type Dead, type History, NO_HISTORY, type Settlement } from '../../core/message.js';
import { longestBackoff } from '../../core/policy.js';
import { Schedule } from '../../core/schedule.js';
import { LIMITS, messageBytes } from '../client/limits.js';
import { topicPath } from '../client/names.js';
import { DelayBeyondLeaseError } from '../errors.js';
import type { Acker } from './acker.js';
import type { Attempts } from './attempts.js';
import type { SubscriptionContext } from './context.js';
import { deadLetterOf } from './dead-letter.js';
import { KeyLanes } from './key-lanes.js';
import type { Lease } from './lease.js';
import type { Leases } from './leases.js';
import type { MessageOwner, PubSubMessage } from './message.js';

const AFTER_FAILED_LETTER = 60_000;

export interface SettlementParts {
  readonly leases: Leases;
  readonly acker: Acker;
  readonly attempts: Attempts;
  /** A lease has ended, or has become a hold. */
  changed(lease: Lease): void;
}

/** Takes each admitted message to its handler, and carries out the settlement: an ack, a hold and a nack, or a letter. */
export class Settlements implements MessageOwner {
  private readonly holds: Schedule<Lease>;
  private readonly lanes: KeyLanes<Lease>;
  private isStopping = false;

  constructor(
    private readonly context: SubscriptionContext,
    private readonly parts: SettlementParts,
  ) {
    this.holds = new Schedule(context.clock, (lease) => this.handBack(lease, 0));
    this.lanes = new KeyLanes(context.clock, {
      run: (lease) => this.run(lease),
      park: (lease) => this.park(lease),
      handBack: (lease, seconds) => this.giveUpLease(lease, seconds),
      gaveUp: ({ route }) => {
        const text = 'a retried message has not come back to this process, so later ones of its ordering key go on.';
        context.report('ORDER_SKIPPED', text, undefined, route);
      },
    });
  }

  admit(lease: Lease): void {
    if (lease.key === undefined) this.run(lease);
    else this.lanes.admit(lease);
  }

  begin(message: PubSubMessage): boolean {
    // With its lease gone, another replica may have it by now.
    if (message.lease.renewAt === Infinity) this.release(message);
    else message.hasBegun = true;
    return message.hasBegun;
  }

  settle(message: PubSubMessage, settlement: Settlement): void {
    const { lease } = message;
    if (settlement.action === 'ack') return this.ack(lease);
    lease.attempts = message.delivery.attempt;
    lease.history = isBlank(settlement.history) ? NO_HISTORY : settlement.history;
    if (settlement.action === 'dead') return this.deadLetter(message, settlement);
    if (settlement.refusedDelay !== undefined) {
      const { name, settings } = lease.route;
      this.context.host.report(new DelayBeyondLeaseError(name, settlement.refusedDelay, settings.maxLease));
    }
    this.retry(lease, settlement.delay);
  }

  release({ lease }: PubSubMessage): void {
    this.handBack(lease, 0);
  }

  /** Leaves each delay to the service, which brings the message back to whoever is listening then. */
  stop(): void {
    this.isStopping = true;
    for (const lease of this.holds.clear()) this.handOver(lease);
  }

  private run({ route, message }: Lease): void {
    if (!message) return;
    if (message.fault === undefined) route.deliver(message);
    else route.reject(message, new InvalidMessageError(message.fault));
  }

  private ack(lease: Lease): void {
    if (!lease.message) return;
    this.parts.leases.ack(lease);
    this.parts.changed(lease);
    if (lease.key !== undefined) this.lanes.finished(lease);
  }

  private retry(lease: Lease, delay: number): void {
    if (!lease.message) return;
    lease.dueAt = this.context.clock.now() + delay;
    if (delay === 0) return this.handBack(lease, 0);
    if (this.isStopping) return this.handOver(lease);
    this.park(lease);
    this.holds.add(lease);
    if (lease.key !== undefined) this.lanes.held(lease);
  }

  private park(lease: Lease): void {
    this.parts.leases.hold(lease, messageBytes((lease.message as PubSubMessage).received.message));
    this.parts.changed(lease);
  }

  private handOver(lease: Lease): void {
    const seconds = Math.ceil(Math.max(lease.dueAt - this.context.clock.now(), 0) / 1000);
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

  private deadLetter(message: PubSubMessage, { reason }: Dead): void {
    const { api, batcher, clock, host, path } = this.context;
    const { lease, delivery } = message;
    const { route } = lease;
    const topic = route.settings.deadLetterTopic;
    if (topic === undefined) return this.withoutTopic(message, reason);
    const letter = deadLetterOf(
      { data: delivery.body, attributes: delivery.headers, orderingKey: delivery.orderingKey ?? '' },
      { reason, source: path, attempts: delivery.attempt, time: clock.now(), id: delivery.id },
    );
    const confirmed = (): void => {
      host.deadLettered({ handler: route.name, delivery, reason, topic });
      this.ack(lease);
    };
    const failed = (error: unknown): void => {
      const delay = Math.min(longestBackoff(route.settings), AFTER_FAILED_LETTER);
      const text = `a dead letter was not confirmed, so its message comes back in ${formatDuration(delay)}.`;
      this.context.report('DEAD_LETTER_FAILED', `${text} ${describeError(error)}`, error, route);
      this.retry(lease, delay);
    };
    this.parts.acker.track(batcher.publish(topicPath(api.projectId, topic), letter).then(confirmed, failed));
  }

  private withoutTopic({ lease, received }: PubSubMessage, reason: string): void {
    const { deliveryAttempt } = received;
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

/** The usual history of a hold, which then needs no object of its own. */
function isBlank({ errors, immediateReturns, firstSpan }: History): boolean {
  return errors === 0 && immediateReturns === 0 && firstSpan === undefined;
}
