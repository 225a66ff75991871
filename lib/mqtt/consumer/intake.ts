import type { Clock } from '../../core/clock.js';
import type { InboundPacket } from '../link.js';
import { isStoreTraffic } from '../stores/store-topics.js';
import type { Acknowledger } from './acknowledger.js';
import { type BackPressure, weightOf } from './back-pressure.js';
import type { Copies } from './copies.js';
import type { MqttRoute } from './message.js';
import { expiryOf, RETRY_ID_HEADER } from './properties.js';
import { Receipt } from './receipt.js';
import type { Router } from './router.js';
import type { Settlements } from './settlements.js';

export interface IntakeContext {
  readonly clock: Clock;
  readonly acks: Acknowledger;
  readonly pressure: BackPressure;
  readonly router: Router;
  readonly copies: Copies;
  readonly settlements: Settlements;
  readonly strays: MqttRoute;
}

/** Takes each packet from the connection to its handlers. */
export class Intake {
  /** How many packets it has taken. */
  count = 0;
  /** What came before the app had bootstrapped, when not every handler was known. */
  private early: { packet: InboundPacket; receipt: Receipt | undefined; receivedAt: number }[] | undefined = [];
  private isStopped = false;

  constructor(private readonly context: IntakeContext) {}

  receive(packet: InboundPacket): void {
    const { acks, clock, pressure } = this.context;
    if (this.isStopped) return;
    this.count++;
    const receivedAt = clock.now();
    let receipt: Receipt | undefined;
    if (packet.qos !== 0) {
      if (acks.reattach(packet)) return;
      acks.push((receipt = new Receipt(packet, receivedAt)));
    }
    if (!this.early) return this.route(packet, receipt, receivedAt);
    this.early.push({ packet, receipt, receivedAt });
    pressure.add(weightOf(packet));
  }

  start(): void {
    const { early = [] } = this;
    this.early = undefined;
    for (const { packet, receipt, receivedAt } of early) {
      this.route(packet, receipt, receivedAt);
      this.context.pressure.remove(weightOf(packet));
    }
    this.context.acks.watch();
  }

  /** Later packets stay unacknowledged, so the broker keeps them. Unsubscribing would make it stop queueing. */
  stop(): void {
    this.isStopped = true;
    this.context.pressure.lift();
  }

  private route(packet: InboundPacket, receipt: Receipt | undefined, receivedAt: number): void {
    const { acks, router, copies, settlements, strays } = this.context;
    const retryId = packet.properties?.userProperties?.[RETRY_ID_HEADER];
    if (retryId !== undefined) {
      acks.keepBrisk();
      copies.returned(String(retryId));
    } else if (!isStoreTraffic(packet)) {
      const origin = { id: undefined, firstReceivedAt: receivedAt, expiresAt: expiryOf(packet, receivedAt) };
      const routes = router.routesOf(packet);
      if (routes.length === 0) settlements.deliverPacket(strays, packet, receipt, origin);
      for (const route of routes) {
        if (packet.retain && !router.wantsReplay(route, packet)) continue;
        settlements.deliverPacket(route, packet, receipt, origin);
      }
    }
    receipt?.confirm();
  }
}
