import type { DriverHost } from '../../core/driver.js';
import { OutcomesError } from '../../core/errors.js';
import type { Dead, Precaution, Retry, Settlement } from '../../core/message.js';
import { Waiters } from '../../core/waiters.js';
import type { RetryRecord } from '../../store/record.js';
import { FULL_SHELF_DELAY, type Scheduler } from '../../store/scheduler.js';
import type { MqttDelivery } from '../delivery.js';
import type { BackPressure } from '../inbox/back-pressure.js';
import type { LinkSource } from '../link.js';
import type { MessageOwner, MqttMessage } from '../message.js';
import type { MqttSettings } from '../settings.js';
import { LetterPost } from './letter-post.js';

export interface SettlerContext {
  readonly host: DriverHost<MqttDelivery>;
  readonly connection: LinkSource;
  readonly scheduler: Scheduler;
  readonly pressure: BackPressure;
  readonly settings: MqttSettings;
}

/**
 * Carries out what is decided for each message. One rule holds throughout:
 * a message's packet is acknowledged, or its record cleared, only when what follows it is safe.
 */
export class Settler implements MessageOwner {
  readonly post: LetterPost;
  private readonly isStoreDurable: boolean;
  private readonly posted = new Waiters();
  private posting = 0;

  constructor(private readonly context: SettlerContext) {
    const { host, connection, settings } = context;
    this.post = new LetterPost(host, connection, settings.maxQueuedBytes);
    this.isStoreDurable = settings.retryStore !== 'memory';
  }

  precautionFor(message: MqttMessage): Precaution | undefined {
    const { crashes } = this.context.scheduler;
    if (!crashes.isAlert) return undefined;
    const { packet, claim, route } = message;
    if (!packet.dup && !packet.retain && !claim) return undefined;
    return crashes.precautionFor(message, [route.name, packet.topic, packet.payload, claim?.record.replayOf ?? '']);
  }

  settle(message: MqttMessage, settlement: Settlement): void {
    if (settlement.action === 'ack') this.finish(message);
    else if (settlement.action === 'retry') this.retry(message, settlement);
    else void this.deadLetter(message, settlement);
    this.context.pressure.add(-message.weight);
  }

  postpone(message: MqttMessage, delay: number): void {
    this.park(message, this.recordOf(message, message.attempt - 1, { dueAt: this.context.host.clock.now() + delay }));
    this.context.pressure.add(-message.weight);
  }

  /** One that the broker will send again is left to it. */
  release(message: MqttMessage): void {
    if (!message.receipt?.holder || this.context.settings.session !== 'persistent') this.storeSoItCanBeAcked(message);
    this.context.pressure.add(-message.weight);
  }

  /** Stores a message as it is, while it waits for or is in its handler. */
  storeSoItCanBeAcked(message: MqttMessage): 'stored' | 'storeFull' {
    if (!this.isStoreDurable || message.isTakenCareOf) return 'stored';
    const record = this.recordOf(message, message.attempt - 1, { dueAt: message.firstReceivedAt });
    const claim = this.context.scheduler.hold(record, () => message.confirm());
    if (claim) message.holdUnder(claim);
    return claim ? 'stored' : 'storeFull';
  }

  /** Stops waiting for a link, and resolves when the broker has answered for every dead letter. */
  flush(): Promise<void> {
    this.post.stopWaiting();
    return this.posted.wait(this.posting === 0);
  }

  private finish(message: MqttMessage): void {
    message.confirm();
    if (message.claim) this.context.scheduler.clear(message.claim);
  }

  private retry(message: MqttMessage, { delay, requested, history }: Retry): void {
    const publishCopy = requested && message.route.settings.retryTopic !== false;
    const dueAt = this.context.host.clock.now() + Math.ceil(delay);
    this.park(message, this.recordOf(message, message.attempt, { dueAt, publishCopy, history }));
  }

  /** A letter is shelved even where its topic has got it: a subscriber may only be watching. */
  private async deadLetter(message: MqttMessage, dead: Dead): Promise<void> {
    const { host, scheduler } = this.context;
    const { route, claim, delivery } = message;
    const { deadLetterTopic } = route.settings;
    const letter = scheduler.shelf.letterOf(message.toStored(message.attempt), dead);
    let topic = claim?.record.publishedTo;
    this.posting++;
    if (deadLetterTopic !== undefined && claim?.record.deadReason === undefined) {
      // Its confirmation may lie behind a pause, which only freed room can end.
      if (await scheduler.setAside(claim, this.post.publish(letter, deadLetterTopic))) topic = deadLetterTopic;
    }
    const announce = (): void => host.deadLettered({ handler: route.name, delivery, reason: letter.reason, topic });
    if (!this.isStoreDurable) {
      const text = "retryStore: 'memory' has no shelf, so a dead letter that no deadLetterTopic took is lost.";
      if (topic === undefined) host.report(new OutcomesError('LETTER_DISCARDED', text, { handler: route.name }));
      this.finish(message);
      announce();
    } else if (scheduler.shelf.isFull && !dead.invalid) {
      const later = { dueAt: host.clock.now() + FULL_SHELF_DELAY, deadReason: dead.reason, publishedTo: topic };
      this.park(message, this.recordOf(message, message.attempt - 1, later));
    } else {
      scheduler.shelve(claim, letter, () => {
        message.confirm();
        announce();
      });
    }
    if (--this.posting === 0) this.posted.wake();
  }

  private park(message: MqttMessage, record: RetryRecord): void {
    const receipt = message.takeReceipt();
    this.context.scheduler.park(message.claim, [record], receipt?.confirm.bind(receipt));
  }

  private recordOf(
    message: MqttMessage,
    attempts: number,
    fields: Partial<RetryRecord> & { dueAt: number },
  ): RetryRecord {
    const { scheduler, settings } = this.context;
    // Outside a group every replica has a message of its own, whose retry is that replica's business.
    const hasOwnCopy = message.route.settings.group === undefined && (!!settings.group || !!settings.storePrefix);
    const replica = scheduler.isShared && hasOwnCopy ? settings.clientId : undefined;
    return { ...message.toStored(attempts), publishCopy: false, history: message.history, replica, ...fields };
  }
}
