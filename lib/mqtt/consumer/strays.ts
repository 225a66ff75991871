import type { DriverHost } from '../../core/driver.js';
import { OutcomesError } from '../../core/errors.js';
import type { MqttDelivery } from '../delivery.js';
import { checkHandlerOptions } from '../handler-settings.js';
import type { MqttLink } from '../link.js';
import { NO_HANDLER } from '../stores/retry-store.js';
import type { MqttMessage, MqttRoute } from './message.js';
import { Receipt } from './receipt.js';
import type { Router } from './router.js';
import type { Settlements } from './settlements.js';
import { filterWithId } from './subscription-id.js';

/** How long a handler may still take to be added with `subscribe`. */
const GRACE = 60_000;

export interface StrayContext {
  readonly host: DriverHost<MqttDelivery>;
  readonly router: Router;
  readonly settlements: Settlements;
  link(): MqttLink | undefined;
}

/**
 * Stands in for handlers that the session still has a subscription for, and this process has not.
 * Their messages wait in the store for a late handler, and then go to the shelf, from where they can be replayed.
 */
export class Strays implements MqttRoute {
  readonly name = NO_HANDLER;
  readonly pattern = '#';
  readonly settings = checkHandlerOptions({}, this);
  private readonly knownIds = new Set<number>();

  constructor(private readonly context: StrayContext) {}

  deliver(message: MqttMessage): void {
    const { router, settlements } = this.context;
    if (message.dueAt === undefined) return settlements.postpone(message, GRACE);
    const { packet, origin, history } = message;
    const routes = router.match(packet.topic);
    if (routes.length === 0) {
      const reason =
        `no handler takes the topic '${packet.topic}', which the session has had a subscription for. ` +
        `If such messages keep coming, remove it with server.unwrap().unsubscribe(filter).`;
      return message.settle({ action: 'dead', reason, invalid: true, history });
    }
    // Its record is to these deliveries what the broker's copy is to others.
    const receipt = new Receipt(packet, origin.firstReceivedAt);
    receipt.holder = { finished: () => message.settle({ action: 'ack' }) };
    for (const route of routes) {
      if (packet.retain && route.settings.retained === 'skip') continue;
      settlements.deliverPacket(route, packet, receipt, origin);
    }
    receipt.confirm();
  }

  reject(message: MqttMessage): void {
    this.deliver(message);
  }

  /** A packet came under an id that no handler has. */
  notice(id: number, topic: string): void {
    if (this.knownIds.has(id)) return;
    this.knownIds.add(id);
    this.context.host.clock.after(GRACE, () => void this.retire(id, topic));
  }

  private async retire(id: number, topic: string): Promise<void> {
    const { host, router } = this.context;
    const link = this.context.link();
    if (router.hasId(id)) return;
    const filter = filterWithId(id, topic, router.groups);
    if (filter !== undefined) {
      const isRemoved = await link?.unsubscribe([filter]).then(
        () => true,
        () => false,
      );
      if (!isRemoved) return void this.knownIds.delete(id);
    }
    const text =
      filter === undefined
        ? `The session has a subscription that matches '${topic}' and that no handler has, such as one of an earlier ` +
          `group. Remove it with server.unwrap().unsubscribe(filter).`
        : `Unsubscribed from '${filter}', which the session had and no handler has any more.`;
    host.report(new OutcomesError('STALE_SUBSCRIPTION', text));
  }
}
