import type { Clock, Timer } from '../../core/clock.js';
import { Schedule } from '../../core/schedule.js';
import type { ApiError, ReceivedMessage, StreamResponse } from '../../pubsub/api.js';
import { LIMITS } from '../../pubsub/client/limits.js';
import { apiError, Status } from '../../pubsub/client/status.js';
import { Backlog, type Entry } from './backlog.js';
import { type Filter, parseFilter } from './filter.js';
import type { MemoryStream } from './memory-stream.js';
import type { MemorySubscriptionDefinition, PublishedMessage, SubscriptionStats } from './model.js';

export interface SubscriptionHost {
  readonly clock: Clock;
  nextAckId(): string;
  /** Whether the dead-letter topic exists and has taken the message. */
  forward(message: PublishedMessage, attempts: number): boolean;
  /** Whether this acknowledgement is to be forgotten. */
  losesAck(): boolean;
}

interface Lease {
  readonly entry: Entry;
  readonly stream: MemoryStream | undefined;
  endsAt: number;
}

const MESSAGES_PER_RESPONSE = 100;
const DEFAULT_RETRY_POLICY = { minimumBackoff: 10_000, maximumBackoff: 600_000 };
const INVALID_ACK_ID = 'PERMANENT_FAILURE_INVALID_ACK_ID';
const UNORDERED_ACK_ID = 'TRANSIENT_FAILURE_UNORDERED_ACK_ID';

/** Leases messages to streams. Where the service leaves a choice, it takes the harsher: a stale ack id does nothing. */
export class MemorySubscription {
  readonly streams = new Set<MemoryStream>();
  private readonly backlog = new Backlog();
  private readonly leases = new Map<string, Lease>();
  /** Where delivery is exactly once, an acknowledgement can be repeated until its lease would have ended. */
  private readonly acknowledged = new Set<string>();
  private readonly timers: Schedule<{ dueAt: number; run(): void }>;
  private readonly filter: Filter;
  private dispatching: Timer | undefined;

  constructor(
    readonly definition: MemorySubscriptionDefinition,
    private readonly host: SubscriptionHost,
  ) {
    this.filter = parseFilter(definition.filter ?? '');
    this.timers = new Schedule(host.clock, (timer) => timer.run());
  }

  get stats(): SubscriptionStats {
    return { unacked: this.backlog.unacked, leased: this.leases.size, streams: this.streams.size };
  }

  add(message: PublishedMessage): void {
    if (!this.filter(message.attributes)) return;
    this.backlog.add(message, this.definition.enableMessageOrdering ? message.orderingKey : '');
    this.dispatchSoon();
  }

  attach(stream: MemoryStream): void {
    this.streams.add(stream);
    this.dispatchSoon();
  }

  response(receivedMessages: ReceivedMessage[]): StreamResponse {
    const { enableExactlyOnceDelivery = false, enableMessageOrdering = false } = this.definition;
    return {
      receivedMessages,
      subscriptionProperties: {
        exactlyOnceDeliveryEnabled: enableExactlyOnceDelivery,
        messageOrderingEnabled: enableMessageOrdering,
      },
    };
  }

  /** Leases up to `limit` messages, to a stream or to a single Pull. */
  lease(limit: number, stream?: MemoryStream): ReceivedMessage[] {
    const seconds = stream?.ackDeadlineSeconds ?? (this.definition.ackDeadlineSeconds || LIMITS.minAckDeadlineSeconds);
    const endsAt = this.host.clock.elapsed() + seconds * 1000;
    const received: ReceivedMessage[] = [];
    this.backlog.take((entry) => {
      const ackId = (entry.ackId = this.host.nextAckId());
      this.leases.set(ackId, { entry, stream, endsAt });
      stream?.charge(entry.message.data.length);
      const deliveryAttempt = this.definition.deadLetterPolicy ? entry.failures + 1 : 0;
      received.push({ ackId, deliveryAttempt, message: copyOf(entry.message) });
      return received.length < limit && (stream?.hasRoom ?? true);
    });
    const ackIds = received.map(({ ackId }) => ackId);
    if (ackIds.length > 0) this.expireAt(endsAt, ackIds);
    return received;
  }

  acknowledge(ackIds: readonly string[]): void {
    const { enableExactlyOnceDelivery } = this.definition;
    const failures = this.staleAmong(ackIds.filter((ackId) => !this.acknowledged.has(ackId)));
    for (const entry of this.entriesOf(ackIds).sort((a, b) => a.place - b.place)) {
      if (enableExactlyOnceDelivery && !this.backlog.isFirst(entry)) {
        failures[entry.ackId as string] = UNORDERED_ACK_ID;
        continue;
      }
      if (enableExactlyOnceDelivery) this.acknowledged.add(entry.ackId as string);
      if (this.host.losesAck()) this.recall(entry, 0);
      else this.remove(entry);
    }
    this.dispatchSoon();
    this.throwPerId(failures);
  }

  modifyAckDeadline(ackIds: readonly string[], seconds: number): void {
    const failures = this.staleAmong(ackIds);
    if (seconds === 0) {
      this.giveBack(ackIds);
    } else {
      const endsAt = this.host.clock.elapsed() + seconds * 1000;
      const leased = ackIds.filter((ackId) => this.leases.has(ackId));
      for (const ackId of leased) (this.leases.get(ackId) as Lease).endsAt = endsAt;
      if (leased.length > 0) this.expireAt(endsAt, leased);
    }
    this.throwPerId(failures);
  }

  expireLeases(): void {
    this.giveBack([...this.leases.keys()]);
  }

  endStreams(error: ApiError): void {
    const streams = [...this.streams];
    this.streams.clear();
    for (const stream of streams) stream.end(error);
  }

  close(error: ApiError): void {
    this.timers.clear();
    this.dispatching?.cancel();
    this.endStreams(error);
  }

  private entriesOf(ackIds: readonly string[]): Entry[] {
    return [...new Set(ackIds)].flatMap((ackId) => this.leases.get(ackId)?.entry ?? []);
  }

  private staleAmong(ackIds: readonly string[]): Record<string, string> {
    if (!this.definition.enableExactlyOnceDelivery) return {};
    return Object.fromEntries(ackIds.filter((id) => !this.leases.has(id)).map((id) => [id, INVALID_ACK_ID]));
  }

  private throwPerId(failures: Record<string, string>): void {
    const results = Object.values(failures);
    if (results.length === 0) return;
    const code = results.includes(INVALID_ACK_ID) ? Status.INVALID_ARGUMENT : Status.UNAVAILABLE;
    throw apiError(code, 'some ack ids in the request failed', failures);
  }

  private expireAt(dueAt: number, ackIds: readonly string[]): void {
    const run = (): void => {
      for (const ackId of ackIds) this.acknowledged.delete(ackId);
      this.giveBack(ackIds.filter((ackId) => (this.leases.get(ackId)?.endsAt ?? Infinity) <= dueAt));
    };
    this.timers.add({ dueAt, run });
  }

  private giveBack(ackIds: readonly string[]): void {
    const { deadLetterPolicy: policy } = this.definition;
    for (const entry of this.entriesOf(ackIds)) {
      entry.failures++;
      const isSpent = policy && entry.failures >= (policy.maxDeliveryAttempts || LIMITS.minDeliveryAttempts);
      // An earlier message of its key has taken it back already.
      if (entry.ackId === undefined) continue;
      if (isSpent && this.host.forward(entry.message, entry.failures)) this.remove(entry);
      else this.recall(entry, this.backoff(entry.failures));
    }
    this.dispatchSoon();
  }

  private backoff(failures: number): number {
    if (!this.definition.retryPolicy) return 0;
    const {
      minimumBackoff = DEFAULT_RETRY_POLICY.minimumBackoff,
      maximumBackoff = DEFAULT_RETRY_POLICY.maximumBackoff,
    } = this.definition.retryPolicy;
    return Math.min(minimumBackoff * 2 ** Math.min(failures - 1, 30), maximumBackoff);
  }

  private recall(entry: Entry, delay: number): void {
    const resume = this.backlog.recall(entry, (recalled) => this.endLease(recalled));
    if (delay === 0) return resume();
    const run = (): void => {
      resume();
      this.dispatchSoon();
    };
    this.timers.add({ dueAt: this.host.clock.elapsed() + delay, run });
  }

  private remove(entry: Entry): void {
    this.endLease(entry);
    this.backlog.acknowledge(entry);
    // No timer outlives the messages, or it would keep the process running.
    if (this.backlog.unacked === 0) this.timers.clear();
  }

  private endLease(entry: Entry): void {
    if (entry.ackId === undefined) return;
    this.leases.get(entry.ackId)?.stream?.refund(entry.message.data.length);
    this.leases.delete(entry.ackId);
    entry.ackId = undefined;
  }

  private dispatchSoon(): void {
    if (this.backlog.hasReady) this.dispatching ??= this.host.clock.linger(0, () => this.dispatch());
  }

  private dispatch(): void {
    this.dispatching = undefined;
    // A stream that is served moves to the back, where this loop meets it again.
    for (const stream of this.streams) {
      if (!this.backlog.hasReady) return;
      if (!stream.hasRoom) continue;
      this.streams.delete(stream);
      this.streams.add(stream);
      stream.send(this.response(this.lease(MESSAGES_PER_RESPONSE, stream)));
    }
  }
}

/** As over a network, what a client does to a delivery cannot change the next one. */
function copyOf({
  messageId,
  data,
  attributes,
  orderingKey,
  publishTime,
}: PublishedMessage): ReceivedMessage['message'] {
  return {
    messageId,
    data: Buffer.from(data),
    attributes: { ...attributes },
    orderingKey,
    publishTime: { seconds: Math.floor(publishTime / 1000), nanos: Math.floor((publishTime % 1000) * 1e6) },
  };
}
