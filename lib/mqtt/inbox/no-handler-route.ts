import type { Clock } from '../../core/clock.js';
import { HANDLER_GRACE, rerouted } from '../../store/orphans.js';
import { NO_HANDLER } from '../../store/record.js';
import type { Scheduler } from '../../store/scheduler.js';
import { checkHandlerOptions } from '../handler-settings.js';
import type { MqttMessage, MqttRoute } from '../message.js';
import type { Router } from '../subscriptions/router.js';

/**
 * Stands in for handlers that the session still has a subscription for, and this process has not.
 * Their messages wait in the store for a late handler, and then go to the shelf, from where they can be replayed.
 */
export class NoHandlerRoute implements MqttRoute {
  readonly name = NO_HANDLER;
  readonly pattern = '#';
  // With a group, since any replica may take them.
  readonly settings = checkHandlerOptions({ group: 'any' }, this);

  constructor(
    private readonly router: Router,
    private readonly scheduler: Scheduler,
    private readonly clock: Clock,
  ) {}

  deliver(message: MqttMessage): void {
    const { claim, history, packet } = message;
    const handlers = claim ? this.router.handlersFor(claim.record) : [];
    if (claim && handlers.length > 0) {
      return this.scheduler.park(claim, rerouted(claim.record, handlers, this.clock.now()));
    }
    // A little over the grace, so that the claim which has brought it early does not bring it again.
    if (!claim || claim.isEarly) return message.postpone(HANDLER_GRACE + (claim ? 1000 : 0));
    if (this.router.match(packet.topic).length > 0) return message.settle({ action: 'ack' });
    const reason =
      `no handler takes the topic '${packet.topic}', which the session has had a subscription for. ` +
      `If such messages keep coming, remove it with server.unwrap().unsubscribe(filter).`;
    message.settle({ action: 'dead', reason, invalid: true, history });
  }

  reject(message: MqttMessage): void {
    this.deliver(message);
  }
}
