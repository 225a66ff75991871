import Denque from 'denque';
import type { Clock, Timer } from '../../core/clock.js';
import { formatDuration } from '../../core/duration.js';
import { describeError, PublishError } from '../../core/errors.js';
import type { PublishDone } from '../../nest/publisher.js';
import { retryDelay } from '../../core/retry-delay.js';
import type { ApiError, OutgoingMessage, PubSubApi } from '../api.js';
import { LIMITS, messageBytes, messageFault } from '../client/limits.js';
import { isTransient, Status } from '../client/status.js';

/** A larger message goes alone. */
const BATCH_BYTES = 1_000_000;
/** For one topic. A request that waits to be retried keeps its place, so an outage causes no storm. */
const MAX_REQUESTS = 100;
/** How long a batch fills while another is out. With none out it leaves at the end of the turn. */
const LINGER = 10;
/** A batch has one deadline, so it takes messages only for this part of the time limit. */
const JOINING_SHARE = 0.05;

const ADVICE: Readonly<Record<number, string>> = {
  [Status.NOT_FOUND]: ' Create the topic, or check its name and the project id.',
  [Status.PERMISSION_DENIED]: ' Grant roles/pubsub.publisher on the topic.',
};

interface Batch {
  readonly key: string;
  readonly messages: OutgoingMessage[];
  /** Empty once they have been called. */
  callbacks: PublishDone<string>[];
  bytes: number;
  joinableUntil: number;
  readonly deadline: Timer;
  retry?: Timer;
  lastError?: unknown;
  /** The batch of the same ordering key that waits for this one. */
  next?: Batch;
}

/**
 * Publishes in batches, and retries each within a time limit. Messages with one ordering key leave in order. When one
 * of them fails, so do those queued behind it, and the key then takes new messages again.
 */
export class Batcher {
  private readonly topics = new Map<string, TopicQueue>();

  constructor(
    private readonly api: Pick<PubSubApi, 'publish'>,
    private readonly clock: Clock,
    private readonly timeout: number,
  ) {}

  /** Calls `done` once, later, with the message id. Throws a `PublishError` for a message that the service forbids. */
  add(topic: string, message: OutgoingMessage, done: PublishDone<string>): void {
    const fault = messageFault(message);
    if (fault) throw new PublishError('PUBLISH_INVALID', `Cannot publish the message to '${topic}': ${fault}.`);
    let queue = this.topics.get(topic);
    if (!queue) {
      queue = new TopicQueue(topic, this.api, this.clock, this.timeout, () => this.topics.delete(topic));
      this.topics.set(topic, queue);
    }
    queue.add(message, done);
  }

  /** Resolves to the message id, or rejects with a `PublishError`. */
  publish(topic: string, message: OutgoingMessage): Promise<string> {
    return new Promise((resolve, reject) => {
      this.add(topic, message, (error, id) => (error ? reject(error) : resolve(id)));
    });
  }

  /** Fails whatever is unconfirmed, and leaves no timer. */
  close(): void {
    for (const queue of this.topics.values()) queue.close();
  }
}

class TopicQueue {
  private readonly unconfirmed = new Set<Batch>();
  private readonly ready = new Denque<Batch>();
  /** The newest batch of each ordering key; '' stands for none. */
  private readonly newest = new Map<string, Batch>();
  private requests = 0;
  private linger: Timer | undefined;

  constructor(
    private readonly topic: string,
    private readonly api: Pick<PubSubApi, 'publish'>,
    private readonly clock: Clock,
    private readonly timeout: number,
    private readonly onIdle: () => void,
  ) {}

  add(message: OutgoingMessage, done: PublishDone<string>): void {
    const key = message.orderingKey ?? '';
    const bytes = messageBytes(message);
    const now = this.clock.elapsed();
    let batch = this.newest.get(key);
    if (
      !batch ||
      now > batch.joinableUntil ||
      batch.messages.length === LIMITS.publishRequestMessages ||
      batch.bytes + bytes > BATCH_BYTES
    ) {
      batch = this.openBatch(key, now, batch);
    }
    batch.messages.push(message);
    batch.callbacks.push(done);
    batch.bytes += bytes;
  }

  close(): void {
    this.linger?.cancel();
    const text = `The publisher closed before Pub/Sub confirmed the message to '${this.topic}'.`;
    for (const batch of this.unconfirmed) this.finish(batch, new PublishError('PUBLISH_FAILED', text, batch.lastError));
  }

  private openBatch(key: string, now: number, previous: Batch | undefined): Batch {
    const batch: Batch = {
      key,
      messages: [],
      callbacks: [],
      bytes: 0,
      joinableUntil: now + this.timeout * JOINING_SHARE,
      deadline: this.clock.after(this.timeout, () => this.expire(batch)),
    };
    this.unconfirmed.add(batch);
    this.newest.set(key, batch);
    if (previous && key !== '') {
      previous.next = batch;
    } else {
      this.ready.push(batch);
      this.linger ??= this.clock.linger(this.requests === 0 ? 0 : LINGER, () => this.sendReady());
    }
    return batch;
  }

  private sendReady(): void {
    this.linger?.cancel();
    this.linger = undefined;
    while (this.requests < MAX_REQUESTS && !this.ready.isEmpty()) {
      const batch = this.ready.shift() as Batch;
      if (!this.unconfirmed.has(batch)) {
        this.passOn(batch);
        continue;
      }
      this.requests++;
      batch.joinableUntil = -Infinity;
      this.send(batch, 0);
    }
    if (this.requests === 0) this.onIdle();
  }

  private send(batch: Batch, failures: number): void {
    batch.retry = undefined;
    this.api.publish(this.topic, batch.messages).then(
      (ids) => {
        this.finish(batch, undefined, ids);
        this.release(batch);
      },
      (error: unknown) => {
        batch.lastError = error;
        if (isTransient(error) && this.unconfirmed.has(batch)) {
          batch.retry = this.clock.after(retryDelay(this.clock, failures), () => this.send(batch, failures + 1));
          return;
        }
        const advice = ADVICE[(error as ApiError).code] ?? '';
        this.fail(batch, `Cannot publish to '${this.topic}': ${sentence(error)}${advice}`);
        this.release(batch);
      },
    );
  }

  private expire(batch: Batch): void {
    const isBetweenCalls = batch.retry !== undefined;
    const cause = batch.lastError === undefined ? '.' : `: ${sentence(batch.lastError)}`;
    this.fail(
      batch,
      `Pub/Sub did not confirm the message to '${this.topic}' in ${formatDuration(this.timeout)}${cause}`,
    );
    // A call that is still out may yet arrive, so its key waits for it.
    if (isBetweenCalls) this.release(batch);
  }

  private fail(batch: Batch, text: string): void {
    if (!this.unconfirmed.has(batch)) return;
    const followers: Batch[] = [];
    for (let next = batch.next; next; next = next.next) followers.push(next);
    batch.next = undefined;
    if (followers.length > 0) this.newest.set(batch.key, batch);
    this.finish(batch, new PublishError('PUBLISH_FAILED', text, batch.lastError));
    for (const follower of followers) {
      const reason = `Not published, as an earlier message with its ordering key failed. ${text}`;
      this.finish(follower, new PublishError('PUBLISH_FAILED', reason, batch.lastError));
    }
  }

  private finish(batch: Batch, error: PublishError | undefined, ids: readonly string[] = []): void {
    const { callbacks } = batch;
    this.unconfirmed.delete(batch);
    batch.callbacks = [];
    batch.joinableUntil = -Infinity;
    batch.deadline.cancel();
    batch.retry?.cancel();
    for (let index = 0; index < callbacks.length; index++) callbacks[index](error, ids[index]);
  }

  private release(batch: Batch): void {
    this.requests--;
    this.passOn(batch);
    this.sendReady();
  }

  private passOn(batch: Batch): void {
    if (batch.next) this.ready.push(batch.next);
    else if (this.newest.get(batch.key) === batch) this.newest.delete(batch.key);
  }
}

function sentence(error: unknown): string {
  return describeError(error).replace(/\.?\s*$/, '.');
}
