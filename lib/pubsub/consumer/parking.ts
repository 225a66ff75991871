import { toElapsed } from '../../core/clock.js';
import type { Dead, Precaution, Retry, Settlement } from '../../core/message.js';
import type { StoreLimits } from '../../store/options.js';
import { type Claim, FULL_SHELF_DELAY, Scheduler } from '../../store/scheduler.js';
import type { StoreFactory } from '../../store/store.js';
import { storePrefixOf } from '../client/names.js';
import type { Acker } from './acker.js';
import type { SubscriptionContext } from './context.js';
import { publishLetter } from './letter-topic.js';
import { type Content, contentOf, type Destination, PubSubMessage } from './message.js';
import type { Router } from './router.js';

export interface StoreSettings {
  readonly newStore: StoreFactory;
  readonly limits: StoreLimits;
}

/** A subscription's side of the retry store: it parks messages there, and runs and settles them from their records. */
export class Parking {
  readonly scheduler: Scheduler;

  constructor(
    private readonly context: SubscriptionContext,
    private readonly router: Router,
    private readonly acker: Acker,
    { newStore, limits }: StoreSettings,
  ) {
    const { api, clock, host, path } = context;
    this.scheduler = new Scheduler(newStore, {
      prefix: storePrefixOf(path, api.projectId),
      identity: `the subscription ${path}`,
      limits,
      clock,
      report: (error) => host.report(error),
      run: (claim) => this.run(claim),
      handlersFor: (record) => {
        const { route, fault } = router.find(contentOf(record));
        return fault === undefined ? [route.name] : [];
      },
    });
  }

  park(message: PubSubMessage, { delay, history }: Retry, done?: () => void): void {
    const dueAt = this.context.clock.now() + Math.ceil(delay);
    const record = { ...message.toStored(message.delivery.attempt), dueAt, history, publishCopy: false };
    this.scheduler.park(claimOf(message), [record], done);
  }

  /** On a full shelf it waits among the retries, so `done` is called either way. */
  shelve(message: PubSubMessage, dead: Dead, done?: () => void): void {
    const { shelf } = this.scheduler;
    const { delivery, route } = message;
    if (shelf.isFull && !dead.invalid) return this.postponeLetter(message, dead, FULL_SHELF_DELAY, done);
    this.scheduler.shelve(claimOf(message), shelf.letterOf(message.toStored(delivery.attempt), dead), () => {
      done?.();
      this.context.host.deadLettered({ handler: route.name, delivery, reason: dead.reason, topic: undefined });
    });
  }

  settle(message: ParkedMessage, settlement: Settlement): void {
    const { deadLetterTopic: topic } = message.route.settings;
    if (settlement.action === 'ack') return this.scheduler.clear(message.claim);
    if (settlement.action === 'retry') return this.park(message, settlement);
    if (topic === undefined) return this.shelve(message, settlement);
    const published = publishLetter(this.context, message, topic, settlement.reason).then((delay) =>
      delay === undefined ? this.scheduler.clear(message.claim) : this.postponeLetter(message, settlement, delay),
    );
    this.acker.track(published);
  }

  private postponeLetter(message: PubSubMessage, { reason, history }: Dead, delay: number, done?: () => void): void {
    const later = { dueAt: this.context.clock.now() + delay, deadReason: reason, history, publishCopy: false };
    this.scheduler.park(claimOf(message), [{ ...message.toStored(message.delivery.attempt - 1), ...later }], done);
  }

  /** It is routed anew, since it may have been stored for having no route. */
  private run(claim: Claim): void {
    const content = contentOf(claim.record);
    const message = new ParkedMessage(claim, content, this.router.find(content), this);
    message.dueAt = toElapsed(this.context.clock, claim.record.dueAt);
    message.deliver();
  }
}

class ParkedMessage extends PubSubMessage {
  constructor(
    readonly claim: Claim,
    content: Content,
    destination: Destination,
    private readonly parking: Parking,
  ) {
    const { attempts, history, deadReason, orderingKey } = claim.record;
    super(content, destination, attempts + 1);
    this.history = history;
    this.deadReason = deadReason;
    this.orderKey = orderingKey;
  }

  override get mayWaitAnyTime(): boolean {
    return true;
  }

  override precaution(): Precaution | undefined {
    const { crashes } = this.parking.scheduler;
    return crashes.isAlert ? crashes.precautionFor(this, [this.claim.record.id]) : undefined;
  }

  settle(settlement: Settlement): void {
    this.parking.settle(this, settlement);
  }

  /** The store gives its claims back when it closes. */
  release(): void {}
}

function claimOf(message: PubSubMessage): Claim | undefined {
  return message instanceof ParkedMessage ? message.claim : undefined;
}
