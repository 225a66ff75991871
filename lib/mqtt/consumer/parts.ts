import type { DriverHost } from '../../core/driver.js';
import { OutcomesError } from '../../core/errors.js';
import { Connection } from '../connection/connection.js';
import type { MqttDelivery } from '../delivery.js';
import type { MqttLink } from '../link.js';
import type { MqttSettings } from '../settings.js';
import type { RetryStore } from '../stores/retry-store.js';
import { Acknowledger } from './acknowledger.js';
import { BackPressure } from './back-pressure.js';
import { DeadLetters } from './dead-letters.js';
import type { Identity } from './identity.js';
import { Intake } from './intake.js';
import { Pending } from './pending.js';
import { Retries } from './retries.js';
import { Router } from './router.js';
import { Settlements } from './settlements.js';
import { StoreCalls } from './store-calls.js';
import { Strays } from './strays.js';
import { Subscriber } from './subscriber.js';

/** The parts of a consumer, wired to each other and to its connection. */
export class ConsumerParts {
  readonly writes: StoreCalls;
  readonly pending: Pending;
  readonly pressure: BackPressure;
  readonly deadLetters: DeadLetters;
  readonly retries: Retries;
  readonly router: Router;
  readonly subscriber: Subscriber;
  readonly strays: Strays;
  readonly acks: Acknowledger;
  readonly intake: Intake;
  readonly connection: Connection;
  private hasConnected = false;

  constructor(
    settings: MqttSettings,
    private readonly identity: Identity,
    private readonly host: DriverHost<MqttDelivery>,
    readonly store: RetryStore,
  ) {
    const { clock } = host;
    const report = (error: OutcomesError): void => host.report(error);
    const writes = (this.writes = new StoreCalls(clock, report));
    const pending = (this.pending = new Pending(store, writes, settings, report));
    const pressure = (this.pressure = new BackPressure(settings.maxQueuedBytes, (problem) => {
      report(problem);
      // A SUBACK may lie behind a backlog that is not read until handlers run.
      this.subscriber.stopWaiting();
    }));
    const deadLetters = new DeadLetters({ host, store, writes, pressure, maxBytes: settings.maxQueuedBytes });
    this.deadLetters = deadLetters;
    const settlements = new Settlements({
      clock,
      pending,
      deadLetters,
      pressure,
      isStoreDurable: settings.retryStore !== 'memory',
      isSessionDurable: settings.session === 'persistent',
      wait: (retry) => this.retries.wait(retry),
    });

    const hasHeaders = identity.endpoint.options.protocolVersion !== 4;
    const router = (this.router = new Router(hasHeaders, (id, topic) => this.strays.notice(id, topic)));
    const strays = (this.strays = new Strays({ host, router, settlements, link: () => this.connection.link }));
    this.subscriber = new Subscriber(router, host);
    this.retries = new Retries({
      host,
      store,
      pending,
      routeNamed: (handler) => (handler === strays.name ? strays : router.named(handler)),
      // At either limit a copy would come back behind messages that wait for its retry to make room.
      canCopy: () => hasHeaders && !pending.isOverflowing && !pressure.isPaused,
      deliver: (route, retry) => settlements.deliverRetry(route, retry),
    });

    const acks = (this.acks = new Acknowledger(clock, identity.window, (message) => settlements.secure(message)));
    const intake = new Intake({ clock, acks, pressure, router, copies: this.retries.copies, settlements, strays });
    this.intake = intake;
    this.connection = new Connection(identity.endpoint, clock, {
      connected: (link) => this.connected(link),
      message: (packet) => intake.receive(packet),
      closed: () => this.setLink(undefined),
      problem: report,
      // The core announces the first connection, once the subscriptions are in place.
      status: (status) => this.hasConnected && status !== 'disconnected' && host.setStatus(status),
    });
  }

  async connect(): Promise<void> {
    await this.connection.open();
    this.hasConnected = true;
  }

  private connected(link: MqttLink): void {
    if (this.hasConnected && !link.features.sessionPresent) {
      const text =
        `The broker no longer has the session of clientId '${this.identity.clientId}', so what it had queued is lost. ` +
        `Subscribing again. Turn on the broker's persistence, and check that no other client uses this id.`;
      this.host.report(new OutcomesError('SESSION_LOST', text));
    }
    this.setLink(link);
  }

  private setLink(link: MqttLink | undefined): void {
    // Subscriptions go first, so that a copy finds them in place.
    for (const part of [this.acks, this.pressure, this.subscriber, this.retries.copies, this.deadLetters]) {
      part.setLink(link);
    }
  }
}
