import { finishesWithin } from '../../core/clock.js';
import type { Driver, DriverHost, RouteState, WaitingRetry } from '../../core/driver.js';
import { formatDuration } from '../../core/duration.js';
import { OutcomesError } from '../../core/errors.js';
import type { Runtime } from '../../core/runtime.js';
import type { MqttDelivery } from '../delivery.js';
import type { MqttHandlerSettings, MqttSettings } from '../settings.js';
import { createStore } from '../stores/create-store.js';
import { type Identity, identityOf } from './identity.js';
import type { MqttRoute } from './message.js';
import { ConsumerParts } from './parts.js';
import { Shutdown } from './shutdown.js';

export class MqttDriver implements Driver<MqttHandlerSettings, MqttDelivery> {
  private readonly identity: Identity;
  private readonly parts: ConsumerParts;
  private readonly shutdown: Shutdown;
  private isRunning = false;
  private isClosed = false;

  constructor(
    private readonly settings: MqttSettings,
    private readonly host: DriverHost<MqttDelivery>,
    runtime: Runtime,
  ) {
    this.identity = identityOf(settings);
    const store = createStore(settings.retryStore, settings.endpoint, runtime);
    this.parts = new ConsumerParts(settings, this.identity, host, store);
    this.shutdown = new Shutdown(this.parts, settings, host);
  }

  async open(routes: readonly MqttRoute[]): Promise<void> {
    const { host, identity, parts } = this;
    await parts.connect();
    if (this.isClosed) return;
    const report = (error: OutcomesError): void => host.report(error);
    await parts.store.open({ prefix: identity.storePrefix, owner: identity.clientId, clock: host.clock, report });
    await this.subscribe(routes);
  }

  async add(route: MqttRoute): Promise<void> {
    const { retries, router, strays } = this.parts;
    try {
      await this.subscribe([route]);
    } catch (error) {
      router.remove(route);
      throw error;
    }
    retries.hasten(strays.name, ({ topic }) => router.match(topic).includes(route));
  }

  startIntake(): void {
    const { intake, retries, store } = this.parts;
    this.isRunning = true;
    intake.start();
    store.watch(retries);
  }

  stopIntake(): Promise<void> {
    return this.shutdown.stopIntake(this.isRunning);
  }

  close(): Promise<void> {
    this.isClosed = true;
    this.parts.subscriber.stopWaiting();
    return this.shutdown.close();
  }

  state(route: MqttRoute): RouteState {
    const { connection, pending, pressure, retries, store, subscriber, writes } = this.parts;
    const problems = [
      connection.problem?.message,
      ...subscriber.problems(route),
      store.problem(),
      writes.problem() ?? retries.claims.problem(),
      pending.problem(),
      pressure.problem(),
    ];
    return {
      connection: connection.status,
      waiting: retries.waitingFor(route.name),
      problems: problems.filter((problem) => problem !== undefined),
    };
  }

  waiting(): WaitingRetry[] {
    return this.parts.retries.waiting();
  }

  unwrap(): unknown {
    const { link, problem } = this.parts.connection;
    if (link) return link.unwrap();
    throw new OutcomesError('NOT_CONNECTED', 'There is no mqtt.js client while the broker is away.', {
      cause: problem,
    });
  }

  private async subscribe(routes: readonly MqttRoute[]): Promise<void> {
    const { connection, pressure, router, subscriber } = this.parts;
    if (this.isClosed) return;
    const { connectTimeout = 0 } = this.settings.endpoint.options;
    const accepted = subscriber.subscribe(routes.flatMap((route) => router.add(route)));
    if (pressure.isPaused) subscriber.stopWaiting();
    if (await finishesWithin(this.host.clock, connectTimeout, accepted)) return;
    const text = `The broker did not answer a subscription within the connectTimeout of ${formatDuration(connectTimeout)}.`;
    throw connection.problem ?? new OutcomesError('CONNECTION_FAILED', text);
  }
}
