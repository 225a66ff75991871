import type { Clock } from '../../core/clock.js';
import type { Dead, Retry, Settlement } from '../../core/message.js';
import type { InboundPacket } from '../link.js';
import { messageIdOf } from '../stores/retry-store.js';
import { type BackPressure, weightOf } from './back-pressure.js';
import type { DeadLetters } from './dead-letters.js';
import { type MessageOwner, MqttMessage, type MqttRoute, type Origin } from './message.js';
import { type Pending, PendingRetry } from './pending.js';
import { packetOf, retryCountOf } from './properties.js';
import type { Receipt } from './receipt.js';

export interface SettlementContext {
  readonly clock: Clock;
  readonly pending: Pending;
  readonly deadLetters: DeadLetters;
  readonly pressure: BackPressure;
  /** Whether the store outlives this process. */
  readonly isStoreDurable: boolean;
  /** Whether the broker's session does. */
  readonly isSessionDurable: boolean;
  wait(retry: PendingRetry): void;
}

/**
 * Makes messages and carries out what is decided for them. One rule holds throughout:
 * a message's packet is acknowledged, or its record cleared, only when what follows it is safe.
 */
export class Settlements implements MessageOwner {
  constructor(private readonly context: SettlementContext) {}

  deliverPacket(route: MqttRoute, packet: InboundPacket, receipt: Receipt | undefined, origin: Origin): void {
    const message = new MqttMessage(this, route, packet, retryCountOf(packet) + 1, origin);
    receipt?.attach(message);
    const weight = (message.weight = weightOf(packet));
    this.context.pressure.add(weight);
    route.deliver(message);
  }

  deliverRetry(route: MqttRoute, retry: PendingRetry): void {
    const { record } = retry;
    const packet = packetOf(record, this.context.clock.now());
    const origin = { id: messageIdOf(record), firstReceivedAt: record.firstReceivedAt, expiresAt: record.expiresAt };
    const message = new MqttMessage(this, route, packet, record.attempts + 1, origin);
    message.pending = retry;
    message.history = record.history;
    message.dueAt = record.dueAt;
    route.deliver(message);
  }

  settle(message: MqttMessage, settlement: Settlement): void {
    if (settlement.action === 'ack') this.finish(message);
    else if (settlement.action === 'retry') this.retry(message, message.attempt, settlement);
    else this.bury(message, settlement);
  }

  /** One that the broker will send again is left to it. */
  release(message: MqttMessage): void {
    if (!message.receipt?.holder || !this.context.isSessionDurable) this.secure(message);
    this.unload(message);
  }

  /** Brings a message back later, without counting an attempt. */
  postpone(message: MqttMessage, delay: number): void {
    this.retry(message, message.attempt - 1, { action: 'retry', delay, requested: false, history: message.history });
  }

  /**
   * Parks a message as it is, so that its packet can be acknowledged while it waits for or is in its handler.
   * False where there is no room for it yet.
   */
  secure(message: MqttMessage): boolean {
    const { pending, isStoreDurable } = this.context;
    if (!isStoreDurable || message.pending || message.isSettling) return true;
    if (pending.isFull) return false;
    const { attempt, firstReceivedAt: dueAt, history } = message;
    message.pending = new PendingRetry({ ...message.toStored(attempt - 1), dueAt, publishCopy: false, history });
    pending.park(message.pending, undefined, () => message.confirm());
    return true;
  }

  private retry(message: MqttMessage, attempts: number, { delay, requested, history }: Retry): void {
    const { context } = this;
    const dueAt = context.clock.now() + Math.ceil(delay);
    const publishCopy = requested && message.route.settings.retryTopic !== false;
    const next = new PendingRetry({ ...message.toStored(attempts), dueAt, publishCopy, history });
    message.isSettling = true;
    context.pending.park(next, message.pending, () => {
      context.wait(next);
      this.finish(message);
    });
  }

  private bury(message: MqttMessage, settlement: Dead): void {
    message.isSettling = true;
    // The letter's confirmation may lie behind a pause, which only freed bytes and slots can end.
    if (message.pending) this.context.pending.vacate(message.pending);
    this.context.deadLetters.post(message, settlement, () => this.finish(message));
    this.unload(message);
  }

  private finish(message: MqttMessage): void {
    message.confirm();
    if (message.pending) this.context.pending.clear(message.pending);
    this.unload(message);
  }

  private unload(message: MqttMessage): void {
    const { weight } = message;
    message.weight = 0;
    this.context.pressure.remove(weight);
  }
}
