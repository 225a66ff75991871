import Denque from 'denque';
import type { RouteState, WaitingRetry } from '../../core/driver.js';
import { OutcomesError } from '../../core/errors.js';
import type { ReceivedMessage, StreamResponse } from '../api.js';
import { Acker } from './acker.js';
import { Attempts } from './attempts.js';
import type { Connection, PubSubRoute, SubscriptionContext } from './context.js';
import { describeFailure } from './failures.js';
import { Flow, type Grant } from './flow.js';
import { Lease } from './lease.js';
import { Leases } from './leases.js';
import { PubSubMessage } from './message.js';
import type { Router } from './router.js';
import { Settlements } from './settlements.js';
import { StreamPool } from './stream-pool.js';

/** Consumes one subscription: it leases what the streams bring, and admits it to the handlers within the limits. */
export class Subscription {
  readonly context: SubscriptionContext;
  readonly pool: StreamPool;
  private readonly flow: Flow;
  private readonly acker: Acker;
  private readonly leases: Leases;
  private readonly attempts = new Attempts();
  private readonly settlements: Settlements;
  /** Leased, and waiting for intake to open, for an exactly-once receipt, or for room. */
  private readonly arrivals = new Denque<Lease>();
  private isAdmitting = false;
  private isExactlyOnce = false;
  private wasSaturated = false;
  private isReviewPending = false;

  /** `streamsChanged` is called when a stream has been accepted or has failed. */
  constructor(
    connection: Connection,
    path: string,
    readonly router: Router,
    streamsChanged: () => void,
  ) {
    const context: SubscriptionContext = (this.context = {
      ...connection,
      path,
      settings: router.first.settings,
      report: (code, text, cause, route = router.first) =>
        connection.host.report(new OutcomesError(code, text, { handler: route.name, cause })),
    });
    this.flow = new Flow(context.settings);
    this.acker = new Acker(context);
    this.leases = new Leases(context, this.flow.total, this.acker, () => this.reviewSoon());
    this.settlements = new Settlements(context, {
      leases: this.leases,
      acker: this.acker,
      attempts: this.attempts,
      changed: ({ grant }) => {
        if (grant.held > 0 || !grant.isLive || this.wasSaturated || !this.arrivals.isEmpty()) this.reviewSoon();
      },
    });
    this.pool = new StreamPool(context, this.flow, {
      changed: streamsChanged,
      received: (grant, response) => this.receive(grant, response),
    });
  }

  startIntake(): void {
    this.isAdmitting = true;
    this.review();
  }

  stopIntake(): void {
    this.isAdmitting = false;
    this.pool.stop();
    this.settlements.stop();
  }

  /** Hands back whatever no handler has settled, and resolves when the service has had the last word on everything. */
  async close(): Promise<void> {
    this.stopIntake();
    await this.acker.drain();
    this.handBackAll();
    await this.acker.drain();
  }

  handBackAll(): void {
    for (const lease of this.leases.all()) this.leases.handBack(lease, 0);
  }

  state(route: PubSubRoute): RouteState {
    const { failure } = this.pool;
    const problems = failure ? [describeFailure(this.context, failure)] : [];
    if (this.flow.isSaturated) problems.push(this.saturation());
    return { connection: failure ? 'reconnecting' : 'connected', waiting: this.leases.heldFor(route), problems };
  }

  waiting(): WaitingRetry[] {
    const now = this.context.clock.now();
    return [...this.leases.all()]
      .filter(({ message, dueAt }) => !message && dueAt > now && dueAt !== Infinity)
      .map(({ route, attempts, dueAt }) => ({ handler: route.name, attempt: attempts + 1, dueAt }));
  }

  private receive(grant: Grant, { receivedMessages, subscriptionProperties }: StreamResponse): void {
    if (subscriptionProperties) this.isExactlyOnce = !!subscriptionProperties.exactlyOnceDeliveryEnabled;
    if (receivedMessages.length === 0) return;
    const now = this.context.clock.now();
    const receipts: Lease[] = [];
    for (const received of receivedMessages) {
      const known = this.leases.get(received.message.messageId);
      if (known) this.leases.replace(known, received.ackId, grant, now);
      else if (this.isExactlyOnce) receipts.push(this.lease(received, grant, now));
      else this.lease(received, grant, now);
    }
    this.leases.extend(receipts);
    this.review();
  }

  private lease(received: ReceivedMessage, grant: Grant, now: number): Lease {
    const { messageId, data, orderingKey } = received.message;
    const found = this.router.find(received);
    const route = typeof found === 'string' ? this.router.first : found;
    const key = orderingKey && !route.settings.orderBy ? orderingKey : undefined;
    const lease = new Lease(messageId, received.ackId, grant, data.length, route, key);
    this.attempts.recall(lease);
    const message = new PubSubMessage(lease, received, now + route.settings.maxLease, this.settlements);
    if (typeof found === 'string') message.fault = found;
    message.isConfirmed = !this.isExactlyOnce;
    lease.message = message;
    this.leases.add(lease, now);
    this.arrivals.push(lease);
    return lease;
  }

  private reviewSoon(): void {
    if (this.isReviewPending) return;
    this.isReviewPending = true;
    this.context.clock.linger(0, () => {
      this.isReviewPending = false;
      this.review();
    });
  }

  private review(): void {
    const { flow } = this;
    // Before any handler runs, while our count of a stream is still the service's.
    this.pool.review();
    this.acker.batchSize = flow.window / 2;
    this.admit();
    if (flow.isSaturated && !this.wasSaturated) this.context.report('SATURATED', this.saturation());
    this.wasSaturated = flow.isSaturated;
  }

  private admit(): void {
    const { arrivals, flow } = this;
    while (this.isAdmitting && flow.total.count - arrivals.length < flow.capacity) {
      const lease = arrivals.peekFront();
      // One whose lease has lapsed goes on too, to be handed back in its turn.
      if (!lease || (!lease.message?.isConfirmed && lease.renewAt !== Infinity)) return;
      arrivals.shift();
      this.settlements.admit(lease);
    }
  }

  private saturation(): string {
    const { maxOutstanding, extraHeld } = this.context.settings;
    return (
      `intake from '${this.context.path}' has stopped, as held messages take all ${this.flow.capacity} places ` +
      `(maxOutstanding ${maxOutstanding}, extraHeld ${extraHeld}). Raise extraHeld, or shorten the delays.`
    );
  }
}
