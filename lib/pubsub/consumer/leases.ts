import { Alarm } from '../../core/clock.js';
import type { ErrorCode } from '../../core/error-codes.js';
import { formatDuration } from '../../core/duration.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import type { ApiError } from '../api.js';
import { type Acker, resultFor, splitIntoRequests } from './acker.js';
import type { PubSubRoute, SubscriptionContext } from './context.js';
import type { Grant, Tally } from './flow.js';
import type { Lease } from './lease.js';

/** Most deliveries are settled in this time, and so never need an extension. The shortest lease is 10 s. */
const FIRST_EXTENSION = 2000;
const RETRY_DELAY = 1000;
/** A sweep reads every lease, so those that fall due close together share one. */
const SWEEP_GAP = 500;

/** The deliveries that we have and have not settled: it counts them, and keeps their leases alive on one timer. */
export class Leases {
  private readonly byId = new Map<string, Lease>();
  /** Final deadlines that wait for an extension, which would undo them if it arrived later. */
  private readonly postponed = new Map<Lease, number>();
  private readonly holdsByRoute = new Map<PubSubRoute, number>();
  private readonly sweeper: Alarm;

  constructor(
    private readonly context: SubscriptionContext,
    private readonly total: Tally,
    private readonly acker: Acker,
    /** An extension has had its answer, or a lease has lapsed. */
    private readonly changed: () => void,
  ) {
    this.sweeper = new Alarm(context.clock, () => this.sweep());
  }

  get(messageId: string): Lease | undefined {
    return this.byId.get(messageId);
  }

  has(lease: Lease): boolean {
    return this.byId.get(lease.id) === lease;
  }

  all(): Iterable<Lease> {
    return this.byId.values();
  }

  heldFor(route: PubSubRoute): number {
    return this.holdsByRoute.get(route) ?? 0;
  }

  add(lease: Lease, now: number): void {
    this.byId.set(lease.id, lease);
    this.count(1, lease);
    this.renewBy(lease, now + FIRST_EXTENSION);
  }

  /** The service has delivered a message that we still have. Only the newest ack id is sure to work. */
  replace(lease: Lease, ackId: string, grant: Grant, now: number): void {
    this.count(-1, lease);
    lease.ackId = ackId;
    lease.grant = grant;
    this.count(1, lease);
    const { message } = lease;
    if (message && message.state !== 'begun') message.leaseEndsAt = now + lease.route.settings.maxLease;
    if (!message || now < message.leaseEndsAt) this.renewBy(lease, now);
  }

  /** Lets go of the body, and extends the lease until it is handed back. `bytes` is the size of the whole message. */
  hold(lease: Lease, bytes: number): void {
    this.count(-1, lease);
    lease.message = undefined;
    lease.bytes = bytes;
    this.count(1, lease);
    if (lease.state === 'lapsed') this.renewBy(lease, this.context.clock.elapsed());
  }

  ack(lease: Lease): void {
    this.remove(lease);
    this.acker.ack(lease.ackId);
  }

  /** The message comes back after `seconds`; 0 is a nack. */
  handBack(lease: Lease, seconds: number): void {
    this.remove(lease);
    if (lease.extensions > 0) this.postponed.set(lease, seconds);
    else this.acker.handBack(lease.ackId, seconds);
  }

  extend(leases: readonly Lease[]): void {
    const { api, clock, path, settings } = this.context;
    const next = clock.elapsed() + settings.ackExtension / 2;
    for (const batch of splitIntoRequests(leases, ({ ackId }) => ackId)) {
      for (const lease of batch) {
        lease.extensions++;
        this.renewBy(lease, next);
      }
      const ackIds = batch.map(({ ackId }) => ackId);
      this.acker.track(
        api.modifyAckDeadline(path, ackIds, settings.ackExtension / 1000).then(
          () => this.extended(batch, ackIds),
          (error: ApiError) => this.extended(batch, ackIds, error),
        ),
      );
    }
  }

  private extended(batch: readonly Lease[], ackIds: readonly string[], error?: ApiError): void {
    const retryAt = this.context.clock.elapsed() + RETRY_DELAY;
    let failed = 0;
    for (const [index, lease] of batch.entries()) {
      const seconds = --lease.extensions === 0 ? this.postponed.get(lease) : undefined;
      if (seconds !== undefined) {
        this.postponed.delete(lease);
        this.acker.handBack(lease.ackId, seconds);
      }
      if (!this.has(lease) || lease.ackId !== ackIds[index]) continue;
      const result = error ? resultFor(error, lease.ackId) : 'done';
      if (result === 'done') {
        lease.message?.confirm();
      } else if (result === 'permanent' && error?.ackIdFailures) {
        this.lapse(lease, 'LEASE_LOST', 'the lease of a message ran out before it was extended, so it comes again.');
      } else {
        failed++;
        if (lease.state !== 'lapsed') this.renewBy(lease, retryAt);
      }
    }
    if (failed > 0) {
      const text = `${failed} of its leases could not be extended, so a message may come again, or before its delay is over`;
      this.context.report('EXTENSION_FAILED', `${text}: ${describeError(error)}`, error);
    }
    this.changed();
  }

  private sweep(): void {
    const now = this.context.clock.elapsed();
    const due: Lease[] = [];
    let next = Infinity;
    for (const lease of this.byId.values()) {
      if (lease.state === 'lapsed') continue;
      if (lease.renewAt > now) next = Math.min(next, lease.renewAt);
      else if (now < (lease.message?.leaseEndsAt ?? Infinity)) due.push(lease);
      else this.outlive(lease);
    }
    this.sweeper.ringBy(Math.max(next, now + SWEEP_GAP));
    this.extend(due);
  }

  private outlive(lease: Lease): void {
    const limit = `its maxLease of ${formatDuration(lease.route.settings.maxLease)}`;
    const text =
      lease.message?.state === 'begun'
        ? `it has outlived ${limit}, so the message comes again. Raise maxLease, or make the handler finish sooner.`
        : `a message has waited for longer than ${limit}, and comes again. Raise concurrency, or lower maxOutstanding.`;
    this.lapse(lease, 'LEASE_EXPIRED', text);
    this.changed();
  }

  private lapse(lease: Lease, code: ErrorCode, text: string): void {
    const error = new OutcomesError(code, text, { handler: lease.route.name });
    lease.lapse();
    this.context.host.report(error);
    if (lease.message?.state === 'begun') lease.message.abort(error);
  }

  private renewBy(lease: Lease, time: number): void {
    lease.extendAt(time);
    this.sweeper.ringBy(lease.renewAt);
  }

  private remove(lease: Lease): void {
    this.byId.delete(lease.id);
    this.count(-1, lease);
    lease.message = undefined;
  }

  private count(sign: 1 | -1, { grant, bytes, message, route }: Lease): void {
    if (!message) this.holdsByRoute.set(route, this.heldFor(route) + sign);
    grant.add(sign, bytes, !message);
    this.total.add(sign, bytes, !message);
  }
}
