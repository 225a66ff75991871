import { finishesWithin, lingerFor } from '../core/clock.js';
import type { Driver, DriverHost, RouteState, WaitingRetry } from '../core/driver.js';
import { formatDuration } from '../core/duration.js';
import { OutcomesError } from '../core/errors.js';
import type { Runtime } from '../core/runtime.js';
import { MemoryStore } from '../store/memory/memory-store.js';
import { servicePrefix, sharedIdentity } from '../store/names.js';
import { factoryOf } from '../store/options.js';
import { HANDLER_GRACE } from '../store/orphans.js';
import { NO_HANDLER } from '../store/record.js';
import { Scheduler } from '../store/scheduler.js';
import type { StoreFactory } from '../store/store.js';
import { Connection } from './connection/connection.js';
import type { MqttDelivery } from './delivery.js';
import { type Identity, identityOf } from './identity.js';
import { BackPressure } from './inbox/back-pressure.js';
import { Inbox } from './inbox/inbox.js';
import type { MqttLink } from './link.js';
import type { MqttRoute } from './message.js';
import { RetainedStore } from './retained-store/retained-store.js';
import type { MqttHandlerSettings, MqttSettings } from './settings.js';
import { Settler } from './settlement/settler.js';
import { Subscriptions } from './subscriptions/subscriptions.js';

const IDENTITY = 'an MQTT service';
const FLUSH_TIMEOUT = 5000;
/** In a cluster, a message may still be on its way to a session that has unsubscribed. */
const QUIET_TIME = 100;

/** Connects a consumer's subscriptions, inbox and settler, and stops them so that nothing is lost or done twice. */
export class MqttDriver implements Driver<MqttHandlerSettings, MqttDelivery> {
  private readonly identity: Identity;
  private readonly connection: Connection;
  private readonly pressure: BackPressure;
  private readonly scheduler: Scheduler;
  private readonly subscriptions: Subscriptions;
  private readonly settler: Settler;
  private readonly inbox: Inbox;
  private phase: 'connecting' | 'connected' | 'running' | 'closed' = 'connecting';
  /** For an ephemeral session that is stopping: whether it has been left and worked off. */
  private emptying: Promise<boolean> | undefined;

  constructor(
    private readonly settings: MqttSettings,
    private readonly host: DriverHost<MqttDelivery>,
    runtime: Runtime,
  ) {
    const { endpoint, window, clientId, storePrefix, formerPrefix } = (this.identity = identityOf(settings));
    const hasHeaders = endpoint.options.protocolVersion !== 4;
    const report = (error: OutcomesError): void => host.report(error);
    const connection = (this.connection = new Connection(endpoint, host.clock, {
      connected: (link) => this.linkChanged(link),
      message: (packet) => this.inbox.receive(packet),
      closed: () => this.linkChanged(undefined),
      problem: report,
      // The core announces the first connection, once the subscriptions are in place.
      status: (status) => this.phase !== 'connecting' && status !== 'disconnected' && host.setStatus(status),
    }));
    const { router } = (this.subscriptions = new Subscriptions(host, connection, hasHeaders));
    const pressure = (this.pressure = new BackPressure(settings.maxQueuedBytes, connection, (problem) => {
      report(problem);
      // A SUBACK may lie behind a backlog that is not read until handlers run.
      this.subscriptions.stopWaiting();
    }));
    const scheduler = (this.scheduler = new Scheduler(storeFactoryOf(settings, runtime), {
      prefix: storePrefix,
      formerPrefix,
      identity: storePrefix === servicePrefix(clientId) && !settings.group ? IDENTITY : sharedIdentity(IDENTITY),
      replica: clientId,
      limits: settings,
      clock: host.clock,
      report,
      run: (claim) => this.inbox.takeDue(claim),
      handlersFor: (record) => router.handlersFor(record),
      loaded: (bytes) => pressure.add(bytes),
    }));
    const settler = (this.settler = new Settler({ host, connection, scheduler, pressure, settings }));
    this.inbox = new Inbox({ host, connection, router, settler, scheduler, pressure, window, hasHeaders });
  }

  async open(routes: readonly MqttRoute[]): Promise<void> {
    await this.connection.open();
    if (this.phase === 'closed') return;
    this.phase = 'connected';
    await this.scheduler.open();
    await this.subscribe(routes);
  }

  async add(route: MqttRoute): Promise<void> {
    try {
      await this.subscribe([route]);
    } catch (error) {
      this.subscriptions.router.remove(route);
      throw error;
    }
    if (this.phase === 'running') this.scheduler.claimEarly(NO_HANDLER, HANDLER_GRACE);
  }

  startIntake(): void {
    this.phase = 'running';
    this.inbox.start();
    this.scheduler.start();
  }

  async stopIntake(): Promise<void> {
    const { host, inbox, settings } = this;
    this.scheduler.stop();
    inbox.stopRetries();
    if (settings.session === 'persistent') return inbox.stop();
    this.emptying = this.emptySession().catch(() => false);
    // The other half is for running handlers. What has not begun by then is parked for the other replicas.
    if (this.phase === 'running') await finishesWithin(host.clock, settings.shutdownTimeout / 2, this.emptying);
  }

  async close(): Promise<void> {
    const { host, inbox, scheduler } = this;
    this.phase = 'closed';
    this.subscriptions.stopWaiting();
    scheduler.stop();
    let [isStored, endSession] = [false, false];
    const flush = async (): Promise<void> => {
      await this.settler.flush();
      await scheduler.flush();
      // Only now is it known which finished messages stand behind unfinished ones. Storing those makes more writes.
      inbox.acks.unblock();
      const isEmpty = (await this.emptying) ?? false;
      isStored = await scheduler.flush();
      endSession = isEmpty && isStored;
    };
    await finishesWithin(host.clock, FLUSH_TIMEOUT, flush());
    inbox.stop();
    inbox.acks.flush();
    this.reportLeftovers(isStored, endSession);
    await Promise.all([this.connection.close({ endSession }), scheduler.close()]);
  }

  state(route: MqttRoute): RouteState {
    const { connection, subscriptions, pressure } = this;
    const stored = this.scheduler.state(route.name);
    const problems = [connection.problem?.message, ...subscriptions.problems(route), ...stored.problems];
    return { ...stored, connection: connection.status, problems: [...problems, pressure.problem()] };
  }

  waiting(): WaitingRetry[] {
    return this.scheduler.waiting();
  }

  unwrap(): unknown {
    const { link, problem: cause } = this.connection;
    if (link) return link.unwrap();
    throw new OutcomesError('NOT_CONNECTED', 'There is no mqtt.js client while the broker is away.', { cause });
  }

  private async subscribe(routes: readonly MqttRoute[]): Promise<void> {
    if (this.phase === 'closed') return;
    const { connectTimeout = 0 } = this.settings.endpoint.options;
    const accepted = this.subscriptions.add(routes);
    if (this.pressure.isPaused) this.subscriptions.stopWaiting();
    if (await finishesWithin(this.host.clock, connectTimeout, accepted)) {
      return routes.forEach((route) => this.scheduler.serve(route));
    }
    const text = `The broker did not answer a subscription within the connectTimeout of ${formatDuration(connectTimeout)}.`;
    throw this.connection.problem ?? new OutcomesError('CONNECTION_FAILED', text);
  }

  private linkChanged(link: MqttLink | undefined): void {
    if (link && this.phase !== 'connecting' && !link.features.sessionPresent) {
      const text =
        `The broker no longer has the session of clientId '${this.identity.clientId}', so what it had queued is lost. ` +
        `Subscribing again. Turn on the broker's persistence, and check that no other client uses this id.`;
      this.host.report(new OutcomesError('SESSION_LOST', text));
    }
    if (this.pressure.isPaused) link?.pause();
    // Subscriptions go first, so that a copy finds them in place.
    if (link) this.subscriptions.restore(link);
    this.inbox.linkChanged(link);
    this.settler.post.linkChanged();
  }

  private async emptySession(): Promise<boolean> {
    const { inbox, subscriptions } = this;
    await subscriptions.leaveAll();
    while (await inbox.acks.whenEmpty()) {
      const { count } = inbox;
      inbox.acks.flush();
      await lingerFor(this.host.clock, QUIET_TIME);
      // A round trip: what the acknowledgements made room for arrives before its answer.
      await subscriptions.leaveAll();
      if (inbox.count === count) return true;
    }
    return false;
  }

  private reportLeftovers(isStored: boolean, isSessionEnded: boolean): void {
    const { host, settings } = this;
    const lost = settings.retryStore === 'memory' ? this.scheduler.quota.count : 0;
    if (lost > 0) {
      const text = `${lost} waiting retries are lost, as the server is closing and retryStore is 'memory'.`;
      host.report(new OutcomesError('RETRIES_LOST', text));
    }
    if (!isStored) {
      const text =
        'Not every outcome could be stored before the server closed. Those at QoS 1 will be delivered again.';
      host.report(new OutcomesError('SHUTDOWN_INCOMPLETE', text));
    }
    if (!this.emptying || isSessionEnded) return;
    const text =
      `The ephemeral session of clientId '${settings.clientId}' could not be emptied, so it is left at the ` +
      `broker. Drain it with the nestjs-outcomes command, or start a replica under that id.`;
    host.report(new OutcomesError('SESSION_NOT_ENDED', text));
  }
}

function storeFactoryOf({ retryStore, endpoint }: MqttSettings, runtime: Runtime): StoreFactory {
  if (retryStore === 'memory') return () => new MemoryStore();
  return retryStore === 'retained' ? () => new RetainedStore(endpoint) : factoryOf(retryStore, runtime);
}
