import { finishesWithin } from '../../core/clock.js';
import type { Driver, DriverHost, RouteState, WaitingRetry } from '../../core/driver.js';
import { formatDuration } from '../../core/duration.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { Waiters } from '../../core/waiters.js';
import type { OutgoingMessage, PubSubApi, PubSubConnector } from '../api.js';
import { subscriptionPath, topicPath } from '../client/names.js';
import { Status } from '../client/status.js';
import type { PubSubHandlerSettings, PubSubSettings } from '../options.js';
import { Batcher } from '../publisher/batcher.js';
import type { PubSubDelivery } from '../pubsub.delivery.js';
import type { Connection, PubSubRoute } from './context.js';
import { describeFailure, describeRefusal, isRoutineEnd, noAnswer } from './failures.js';
import type { StoreSettings } from './parking.js';
import { Provisioner } from './provisioner.js';
import { checkNames, Router } from './router.js';
import { Subscription } from './subscription.js';

/** With the default `shutdownTimeout`, these end within the 30 s that Kubernetes allows. */
const FLUSH_TIMEOUT = 3500;
const LAST_FLUSH_TIMEOUT = 1000;

/** Starts, watches and stops the subscriptions of one server. */
export class PubSubDriver implements Driver<PubSubHandlerSettings, PubSubDelivery> {
  private readonly subscriptions = new Map<string, Subscription>();
  private readonly byRoute = new Map<PubSubRoute, Subscription>();
  /** Woken when a stream is accepted or fails. */
  private readonly watchers = new Waiters();
  private announceStop: (() => void) | undefined;
  private readonly stopped = new Promise<void>((resolve) => (this.announceStop = resolve));
  private connection: Connection | undefined;
  private phase: 'opening' | 'open' | 'running' | 'stopped' = 'opening';
  private isReconnecting = false;

  constructor(
    private readonly host: DriverHost<PubSubDelivery>,
    private readonly settings: PubSubSettings,
    private readonly connect: PubSubConnector,
    private readonly store?: StoreSettings,
  ) {}

  async open(routes: readonly PubSubRoute[]): Promise<void> {
    routes.forEach(checkNames);
    await this.bounded(this.connectOnce(), () => {
      const waited = formatDuration(this.settings.connectTimeout);
      const text = `Pub/Sub's client found no project id or credentials in ${waited}. Set 'projectId' and 'credentials'.`;
      return new OutcomesError('CONNECTION_FAILED', text);
    });
    // All are checked against each other before any call is made.
    const subscriptions = new Set(routes.map((route) => this.register(route)));
    await Promise.all([...subscriptions].map((subscription) => this.start(subscription, subscription.router.routes)));
    if (this.phase === 'opening') this.phase = 'open';
  }

  async add(route: PubSubRoute): Promise<void> {
    checkNames(route);
    const subscription = this.register(route);
    try {
      await this.start(subscription, [route]);
    } catch (error) {
      this.byRoute.delete(route);
      subscription.router.remove(route);
      if (subscription.router.first === route) {
        this.subscriptions.delete(subscription.context.path);
        void subscription.close();
      }
      throw error;
    }
    if (this.phase === 'running') subscription.startIntake();
  }

  startIntake(): void {
    this.phase = 'running';
    for (const subscription of this.subscriptions.values()) subscription.startIntake();
  }

  stopIntake(): Promise<void> {
    this.phase = 'stopped';
    for (const subscription of this.subscriptions.values()) subscription.stopIntake();
    this.announceStop?.();
    return Promise.resolve();
  }

  async close(): Promise<void> {
    await this.stopIntake();
    if (!this.connection) return;
    const { api, batcher, clock } = this.connection;
    const flushed = Promise.all([...this.subscriptions.values()].map((subscription) => subscription.close()));
    const isPrompt = await finishesWithin(clock, FLUSH_TIMEOUT, flushed);
    // Dead letters that are still unconfirmed fail here, which hands their messages back.
    batcher.close();
    if (!isPrompt && !(await finishesWithin(clock, LAST_FLUSH_TIMEOUT, flushed))) {
      const text = `Pub/Sub at ${api.endpoint} did not confirm the last settlements, so those messages come again when their leases end.`;
      this.host.report(new OutcomesError('SETTLEMENT_FAILED', text));
    }
    await api.close();
  }

  state(route: PubSubRoute): RouteState {
    const subscription = this.byRoute.get(route);
    if (!subscription?.pool.hasOpened) return { connection: 'connecting', waiting: 0, storing: 0, problems: [] };
    return subscription.state(route);
  }

  waiting(): WaitingRetry[] {
    return [...this.subscriptions.values()].flatMap((subscription) => subscription.waiting());
  }

  unwrap(): unknown {
    return this.connection?.api.unwrap();
  }

  /** Publishes on the connection that `open` has made. */
  publish(topic: string, message: OutgoingMessage): Promise<string> {
    const { api, batcher } = this.connection as Connection;
    return batcher.publish(topicPath(api.projectId, topic), message);
  }

  /** Nacks all that is unsettled, holds included, whose delays `close` would keep. */
  handBackAll(): void {
    for (const subscription of this.subscriptions.values()) subscription.handBackAll();
  }

  private async connectOnce(): Promise<void> {
    const { host, settings } = this;
    const api: PubSubApi = await this.connect(settings.clientOptions).catch((cause: unknown) => {
      if (cause instanceof OutcomesError) throw cause;
      throw new OutcomesError('CONNECTION_FAILED', `Pub/Sub's client cannot start: ${describeError(cause)}`, { cause });
    });
    if (this.phase === 'stopped') return api.close();
    const batcher = new Batcher(api, host.clock, settings.publishTimeout);
    this.connection = { api, host, batcher, clock: host.clock, connectTimeout: settings.connectTimeout };
  }

  private register(route: PubSubRoute): Subscription {
    const connection = this.connection as Connection;
    const path = subscriptionPath(connection.api.projectId, route.settings.subscription);
    const existing = this.subscriptions.get(path);
    existing?.router.add(route);
    const subscription =
      existing ?? new Subscription(connection, path, new Router(route), this.store, () => this.streamsChanged());
    this.subscriptions.set(path, subscription);
    this.byRoute.set(route, subscription);
    return subscription;
  }

  /** Resolves when the service has accepted a stream. A refusal fails at once, and an outage after `connectTimeout`. */
  private async start(subscription: Subscription, routes: readonly PubSubRoute[]): Promise<void> {
    const { context, pool } = subscription;
    const provisioner = new Provisioner(context.api, context.clock);
    const failure = (): OutcomesError => {
      const cause = pool.failure ?? provisioner.failure ?? noAnswer(context.connectTimeout);
      const refusal = cause.code === Status.NOT_FOUND && provisioner.failure;
      const text = refusal ? describeRefusal(context, refusal) : describeFailure(context, cause);
      return new OutcomesError('CONNECTION_FAILED', text, { handler: routes[0].name, cause });
    };
    const accepted = async (): Promise<void> => {
      await provisioner.provide(routes);
      pool.review();
      while (!pool.hasOpened) {
        if (pool.failure && !isRoutineEnd(pool.failure)) throw failure();
        await this.watchers.wait();
      }
    };
    await subscription.openStore();
    await this.bounded(accepted(), failure).finally(() => provisioner.stop());
    for (const route of routes) subscription.serve(route);
  }

  private async bounded(work: Promise<void>, failure: () => OutcomesError): Promise<void> {
    const { clock } = this.host;
    if (!(await finishesWithin(clock, this.settings.connectTimeout, Promise.race([work, this.stopped]))))
      throw failure();
    if (this.phase === 'stopped')
      throw new OutcomesError('SERVER_CLOSED', 'The server was closed while it was starting.');
  }

  private streamsChanged(): void {
    this.watchers.wake();
    const isReconnecting = [...this.subscriptions.values()].some(({ pool }) => pool.hasOpened && pool.failure);
    if (isReconnecting !== this.isReconnecting) this.host.setStatus(isReconnecting ? 'reconnecting' : 'connected');
    this.isReconnecting = isReconnecting;
  }
}
