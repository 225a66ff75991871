import { type History, NO_HISTORY, type Precaution, type Settlement } from '../../core/message.js';
import type { ReceivedMessage } from '../api.js';
import type { PubSubRoute } from './context.js';
import type { Grant } from './flow.js';
import { type Destination, PubSubMessage } from './message.js';

/** A dead-letter policy allows few attempts, which a short backoff would spend in seconds. */
const BACKOFF_UNDER_POLICY = 10_000;

/**
 * Our claim on one message. It is all that a hold keeps, so every field here costs memory for each of them.
 * Its times are on the scale of `elapsed`.
 */
export class Lease {
  /** With its body. Undefined once it is held or has ended. */
  message: LeasedMessage | undefined = undefined;
  /** Once it has lapsed it is not extended, and the service may give the message to another replica. */
  state: 'extending' | 'lapsed' = 'extending';
  renewAt = 0;
  /** When its delay ends; or when the one before this delivery did. */
  dueAt = Infinity;
  /** The attempts that a handler has had. */
  attempts = 0;
  history: History = NO_HISTORY;
  /** The extensions that are on their way. */
  extensions = 0;

  constructor(
    readonly id: string,
    public ackId: string,
    public grant: Grant,
    public bytes: number,
    readonly route: PubSubRoute,
    /** The ordering key, where it decides the order. */
    readonly key: string | undefined,
  ) {}

  /** It is next extended at `time`, or at the end of `maxLease` if that is sooner. */
  extendAt(time: number): void {
    this.state = 'extending';
    this.renewAt = Math.min(time, this.message?.leaseEndsAt ?? Infinity);
  }

  lapse(): void {
    this.state = 'lapsed';
  }

  /** Notes a run that has not ended in an ack. */
  attempted(attempt: number, history: History): void {
    const { errors, immediateReturns, firstSpan, wasRefused } = history;
    this.attempts = attempt;
    // The usual history of a hold needs no object of its own.
    this.history = errors > 0 || immediateReturns > 0 || firstSpan !== undefined || wasRefused ? history : NO_HISTORY;
  }
}

export interface MessageOwner {
  mayPark(message: LeasedMessage): boolean;
  precautionFor(message: LeasedMessage): Precaution | undefined;
  settle(message: LeasedMessage, settlement: Settlement): void;
  release(message: LeasedMessage): void;
}

/** A message that the service has delivered. */
export class LeasedMessage extends PubSubMessage {
  /** The service's own count, or 0 without a dead-letter policy. */
  readonly deliveryAttempt: number;
  /** On an exactly-once subscription a delivery counts only once an extension has succeeded. */
  #state: 'unconfirmed' | 'confirmed' | 'begun';

  constructor(
    readonly lease: Lease,
    { message, deliveryAttempt }: ReceivedMessage,
    destination: Destination,
    /** When `maxLease` is over. */
    public leaseEndsAt: number,
    needsConfirming: boolean,
    private readonly owner: MessageOwner,
  ) {
    super(message, destination, deliveryAttempt || lease.attempts + 1);
    this.deliveryAttempt = deliveryAttempt;
    this.#state = needsConfirming ? 'unconfirmed' : 'confirmed';
    this.history = lease.history;
    if (lease.dueAt !== Infinity) this.dueAt = lease.dueAt;
    if (deliveryAttempt > 0) this.defaultBackoff = BACKOFF_UNDER_POLICY;
  }

  get state(): 'unconfirmed' | 'confirmed' | 'begun' {
    return this.#state;
  }

  override get mayWaitAnyTime(): boolean {
    return this.owner.mayPark(this);
  }

  confirm(): void {
    if (this.#state === 'unconfirmed') this.#state = 'confirmed';
  }

  override precaution(): Precaution | undefined {
    return this.owner.precautionFor(this);
  }

  override begin(): boolean {
    if (this.lease.state === 'lapsed') this.release();
    else this.#state = 'begun';
    return this.#state === 'begun';
  }

  settle(settlement: Settlement): void {
    this.owner.settle(this, settlement);
  }

  release(): void {
    this.owner.release(this);
  }
}
