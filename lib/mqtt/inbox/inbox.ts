import type { DriverHost } from '../../core/driver.js';
import type { Claim, Scheduler } from '../../store/scheduler.js';
import type { MqttDelivery } from '../delivery.js';
import type { InboundPacket, LinkSource, MqttLink } from '../link.js';
import { MqttMessage, type MqttRoute, type Origin } from '../message.js';
import { expiryOf, RETRY_ID_HEADER, retryCountOf } from '../properties.js';
import { isStoreTraffic } from '../retained-store/store-topics.js';
import type { Settler } from '../settlement/settler.js';
import type { Router } from '../subscriptions/router.js';
import { Acknowledger } from './acknowledger.js';
import { type BackPressure, weightOf } from './back-pressure.js';
import { Copies } from './copies.js';
import { Receipt } from './receipt.js';
import { NoHandlerRoute } from './no-handler-route.js';

export interface InboxContext {
  readonly host: DriverHost<MqttDelivery>;
  readonly connection: LinkSource;
  readonly router: Router;
  readonly settler: Settler;
  readonly scheduler: Scheduler;
  readonly pressure: BackPressure;
  /** The Receive Maximum that we ask for. */
  readonly window: number;
  readonly hasHeaders: boolean;
}

/** Makes a message of each packet and each due retry, gives it to its handler, and acknowledges the packet in its turn. */
export class Inbox {
  /** How many packets it has taken. */
  count = 0;
  readonly acks: Acknowledger;
  private readonly copies: Copies;
  private readonly noHandler: NoHandlerRoute;
  /** What came before the app had bootstrapped, when not every handler was known. */
  private early: { packet: InboundPacket; receipt: Receipt | undefined; receivedAt: number }[] | undefined = [];
  private isStopped = false;

  constructor(private readonly context: InboxContext) {
    const { host, connection, router, scheduler, settler, window } = context;
    scheduler.serve((this.noHandler = new NoHandlerRoute(router, scheduler, host.clock)));
    this.acks = new Acknowledger(host.clock, window, (message) => settler.storeSoItCanBeAcked(message));
    this.copies = new Copies(host, connection, (claim) => this.run(claim));
  }

  linkChanged(link: MqttLink | undefined): void {
    this.acks.setLink(link);
    this.copies.sendNext();
  }

  receive(packet: InboundPacket): void {
    const { clock } = this.context.host;
    if (this.isStopped) return;
    this.count++;
    let receipt: Receipt | undefined;
    if (packet.qos !== 0) {
      if (this.acks.reattach(packet)) return;
      this.acks.push((receipt = new Receipt(packet, clock.elapsed())));
    }
    if (!this.early) return this.route(packet, receipt, clock.now());
    this.early.push({ packet, receipt, receivedAt: clock.now() });
    this.context.pressure.add(weightOf(packet));
  }

  /** Runs a retry that is due: when its copy is back, or else straight from its record. */
  takeDue(claim: Claim): void {
    const { host, router, scheduler, pressure, hasHeaders } = this.context;
    const { handler, publishCopy, topic, expiresAt = Infinity } = claim.record;
    const { retryTopic = false, group } = router.named(handler)?.settings ?? {};
    // At either limit a copy would come back behind messages that wait for its retry to make room.
    const canCopy = hasHeaders && !scheduler.quota.isOverflowing && !pressure.isPaused;
    if (retryTopic === false || !publishCopy || !canCopy || expiresAt <= host.clock.now()) this.run(claim);
    else if (retryTopic === true) this.copies.send(claim, topic, group === undefined);
    else this.copies.send(claim, retryTopic, true);
  }

  start(): void {
    const { early = [] } = this;
    this.early = undefined;
    for (const { packet, receipt, receivedAt } of early) {
      this.route(packet, receipt, receivedAt);
      this.context.pressure.add(-weightOf(packet));
    }
    this.acks.watch();
  }

  /** What has not run stays in the store. */
  stopRetries(): void {
    this.copies.stop();
  }

  /** Later packets stay unacknowledged, so the broker keeps them. Unsubscribing would make it stop queueing. */
  stop(): void {
    this.isStopped = true;
    this.context.pressure.lift();
  }

  private route(packet: InboundPacket, receipt: Receipt | undefined, receivedAt: number): void {
    const { router } = this.context;
    const retryId = packet.properties?.userProperties?.[RETRY_ID_HEADER];
    if (retryId !== undefined) {
      this.acks.useShortAckDelay();
      this.copies.returned(String(retryId));
    } else if (!isStoreTraffic(packet)) {
      const origin = { id: undefined, firstReceivedAt: receivedAt, expiresAt: expiryOf(packet, receivedAt) };
      const routes = router.routesOf(packet);
      if (routes.length === 0) this.noHandler.deliver(this.messageOf(this.noHandler, packet, receipt, origin));
      for (const route of routes) {
        if (!packet.retain || router.wantsReplay(route, packet))
          route.deliver(this.messageOf(route, packet, receipt, origin));
      }
    }
    receipt?.confirm();
  }

  private messageOf(
    route: MqttRoute,
    packet: InboundPacket,
    receipt: Receipt | undefined,
    origin: Origin,
  ): MqttMessage {
    const weight = weightOf(packet);
    this.context.pressure.add(weight);
    return new MqttMessage(this.context.settler, route, packet, retryCountOf(packet) + 1, origin, receipt, weight);
  }

  private run(claim: Claim): void {
    const { host, router, settler } = this.context;
    const route = router.named(claim.record.handler) ?? this.noHandler;
    route.deliver(MqttMessage.ofClaim(settler, route, claim, host.clock));
  }
}
