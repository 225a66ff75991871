import Denque from 'denque';
import { finishesWithin, toEpoch } from '../../core/clock.js';
import type { RouteState, WaitingRetry } from '../../core/driver.js';
import { OutcomesError } from '../../core/errors.js';
import { NO_HISTORY } from '../../core/message.js';
import type { ReceivedMessage, StreamResponse } from '../api.js';
import { Acker } from './acker.js';
import { Attempts } from './attempts.js';
import type { Connection, PubSubRoute, SubscriptionContext } from './context.js';
import { describeFailure } from './failures.js';
import { Flow, type Grant } from './flow.js';
import { Lease, LeasedMessage } from './lease.js';
import { Leases } from './leases.js';
import { Parking, type StoreSettings } from './parking.js';
import type { Router } from './router.js';
import { Settler } from './settler.js';
import { StreamPool } from './stream-pool.js';

/** Leaves time to hand back what the store has not confirmed, within the driver's own limit. */
const STORE_FLUSH_TIMEOUT = 2000;

/** Consumes one subscription: it leases what the streams bring, and admits it to the handlers within the limits. */
export class Subscription {
  readonly context: SubscriptionContext;
  readonly pool: StreamPool;
  private readonly flow: Flow;
  private readonly acker: Acker;
  private readonly leases: Leases;
  private readonly attempts = new Attempts();
  private readonly settler: Settler;
  private readonly parking: Parking | undefined;
  private storeOpened: Promise<void> | undefined;
  /** Leased, and waiting for intake to open, for an exactly-once receipt, or for room. */
  private readonly arrivals = new Denque<Lease>();
  private isAdmitting = false;
  private isExactlyOnce = false;
  /** Taken to be so until the service says otherwise. */
  private isOrdered = true;
  private wasSaturated = false;
  private isReviewPending = false;

  /** `streamsChanged` is called when a stream has been accepted or has failed. */
  constructor(
    connection: Connection,
    path: string,
    readonly router: Router,
    store: StoreSettings | undefined,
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
    this.parking = store && new Parking(context, router, this.acker, store);
    this.settler = new Settler(context, {
      leases: this.leases,
      acker: this.acker,
      attempts: this.attempts,
      parking: this.parking,
      isOrdered: () => this.isOrdered,
      next: ({ message }) => message?.deliver(),
      changed: ({ grant }) => {
        if (grant.held > 0 || !grant.isLive || this.wasSaturated || !this.arrivals.isEmpty()) this.reviewSoon();
      },
    });
    this.pool = new StreamPool(context, this.flow, {
      changed: streamsChanged,
      received: (grant, response) => this.receive(grant, response),
    });
  }

  async openStore(): Promise<void> {
    await (this.storeOpened ??= this.parking?.scheduler.open());
  }

  /** The route is in place, so its records may fall due. */
  serve(route: PubSubRoute): void {
    this.parking?.scheduler.serve(route);
  }

  startIntake(): void {
    if (!this.isAdmitting) this.parking?.scheduler.start();
    this.isAdmitting = true;
    this.review();
  }

  stopIntake(): void {
    this.isAdmitting = false;
    this.pool.stop();
    this.settler.stop();
    this.parking?.scheduler.stop();
  }

  /** Hands back whatever no handler has settled, and resolves when the service has had the last word on everything. */
  async close(): Promise<void> {
    this.stopIntake();
    const drained = this.acker.drain();
    await Promise.all([drained, this.closeStore(drained)]);
    this.handBackAll();
    await this.acker.drain();
  }

  handBackAll(): void {
    for (const lease of this.leases.all()) this.leases.handBack(lease, 0);
  }

  state(route: PubSubRoute): RouteState {
    const { failure } = this.pool;
    const { waiting = 0, storing = 0, problems = [] } = this.parking?.scheduler.state(route.name) ?? {};
    const own = [
      failure && describeFailure(this.context, failure),
      this.flow.isSaturated ? this.saturation() : undefined,
    ];
    return {
      connection: failure ? 'reconnecting' : 'connected',
      waiting: waiting + this.leases.heldFor(route),
      storing,
      problems: [...own, ...problems],
    };
  }

  waiting(): WaitingRetry[] {
    const { clock } = this.context;
    const held = [...this.leases.all()]
      .filter(({ message, dueAt }) => !message && dueAt > clock.elapsed() && dueAt !== Infinity)
      .map(({ route, attempts, dueAt }) => ({
        handler: route.name,
        attempt: attempts + 1,
        dueAt: toEpoch(clock, dueAt),
      }));
    return [...held, ...(this.parking?.scheduler.waiting() ?? [])];
  }

  /** Dead letters that are on their way may yet clear records, but a service that is away must not keep the store open. */
  private async closeStore(drained: Promise<void>): Promise<void> {
    const scheduler = this.parking?.scheduler;
    if (!scheduler) return;
    await finishesWithin(
      this.context.clock,
      STORE_FLUSH_TIMEOUT,
      drained.then(() => scheduler.flush()),
    );
    this.settler.giveUpParking();
    await scheduler.close();
  }

  private receive(grant: Grant, { receivedMessages, subscriptionProperties }: StreamResponse): void {
    if (subscriptionProperties) {
      this.isExactlyOnce = !!subscriptionProperties.exactlyOnceDeliveryEnabled;
      this.isOrdered = !!subscriptionProperties.messageOrderingEnabled;
    }
    if (receivedMessages.length === 0) return;
    const now = this.context.clock.elapsed();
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
    const destination = this.router.find(received.message);
    const { route } = destination;
    const { orderBy, maxLease, maxAttempts = Infinity } = route.settings;
    const key = orderingKey && !orderBy ? orderingKey : undefined;
    const lease = new Lease(messageId, received.ackId, grant, data.length, route, key);
    const wasHandedBack = this.attempts.recall(lease);
    // Another replica may have refused its delay, and each that granted one more return would spend an attempt.
    if (!wasHandedBack && received.deliveryAttempt > 1) lease.history = { ...NO_HISTORY, wasRefused: true };
    lease.message = new LeasedMessage(lease, received, destination, now + maxLease, this.isExactlyOnce, this.settler);
    // With no store, the service's count is the only trace of a message that ends the process.
    if (received.deliveryAttempt > maxAttempts && !wasHandedBack && !this.parking) {
      lease.message.deadReason = `maxAttempts (${maxAttempts}) reached, and its last delivery was never settled`;
    }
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
      if (!lease || (lease.message?.state === 'unconfirmed' && lease.state !== 'lapsed')) return;
      arrivals.shift();
      if (lease.key === undefined) lease.message?.deliver();
      else this.settler.lanes.admit(lease);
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
