import type { DriverHost, WaitingRetry } from '../../core/driver.js';
import { Schedule } from '../../core/schedule.js';
import type { MqttDelivery } from '../delivery.js';
import type { RecordHolder, RetryRecord, RetryStore } from '../stores/retry-store.js';
import { Copies } from './copies.js';
import type { MqttRoute } from './message.js';
import type { Pending, PendingRetry } from './pending.js';
import { hasExpired } from './properties.js';
import { StoreCalls } from './store-calls.js';

export interface RetryContext {
  readonly host: DriverHost<MqttDelivery>;
  readonly store: RetryStore;
  readonly pending: Pending;
  routeNamed(handler: string): MqttRoute | undefined;
  /** False where a copy cannot be published, or could not be read when it came back. */
  canCopy(): boolean;
  deliver(route: MqttRoute, retry: PendingRetry): void;
}

/** Takes parked records from their wait, through the claim and the copy, back to their handler. */
export class Retries implements RecordHolder {
  readonly copies: Copies;
  readonly claims: StoreCalls;
  private readonly schedule: Schedule<PendingRetry>;
  private readonly byHandler = new Map<string, Set<PendingRetry>>();
  private isStopped = false;

  constructor(private readonly context: RetryContext) {
    const { host } = context;
    this.schedule = new Schedule(host.clock, (retry) => this.claim(retry));
    this.copies = new Copies(host, (retry) => this.run(retry));
    this.claims = new StoreCalls(host.clock, (error) => host.report(error));
  }

  serves(handler: string): boolean {
    return this.context.routeNamed(handler) !== undefined;
  }

  holds(id: string): boolean {
    return this.context.pending.holds(id);
  }

  isFull(): boolean {
    return this.context.pending.isFull;
  }

  take(records: readonly RetryRecord[]): void {
    for (const record of records) if (!this.holds(record.id)) this.wait(this.context.pending.take(record));
  }

  storeLost(): void {
    this.context.pending.parkAllAgain();
  }

  wait(retry: PendingRetry): void {
    if (this.isStopped) return;
    const { handler } = retry.record;
    this.byHandler.set(handler, (this.byHandler.get(handler) ?? new Set()).add(retry));
    this.schedule.add(retry);
  }

  /** Lets some of a handler's records fall due now. */
  hasten(handler: string, isChosen: (record: RetryRecord) => boolean): void {
    for (const retry of this.byHandler.get(handler) ?? []) if (isChosen(retry.record)) this.claim(retry);
  }

  waitingFor(handler: string): number {
    return this.byHandler.get(handler)?.size ?? 0;
  }

  waiting(): WaitingRetry[] {
    return [...this.byHandler.values()]
      .flatMap((retries) => [...retries])
      .map(({ record: { handler, attempts, dueAt } }) => ({ handler, attempt: attempts + 1, dueAt }));
  }

  /** What has not run stays in the store. */
  stop(): void {
    this.isStopped = true;
    this.schedule.clear();
    this.copies.stop();
    this.claims.close();
  }

  private claim(retry: PendingRetry): void {
    if (retry.isDue) return;
    retry.isDue = true;
    this.claims.push({
      key: undefined,
      handler: retry.record.handler,
      purpose: 'claim a retry that is due',
      attempt: () => (this.isStopped ? undefined : this.context.store.claim(retry.record)),
      succeeded: (isOurs) => {
        if (this.isStopped) return;
        if (isOurs) this.copyOrRun(retry);
        else this.giveUp(retry);
      },
    });
  }

  private copyOrRun(retry: PendingRetry): void {
    const { context } = this;
    const { record } = retry;
    const { retryTopic = false, group } = context.routeNamed(record.handler)?.settings ?? {};
    const isPublic = record.publishCopy && !hasExpired(record, context.host.clock.now());
    if (retryTopic === false || !isPublic || !context.canCopy()) this.run(retry);
    else if (retryTopic === true) this.copies.send({ retry, topic: record.topic, comesBack: group === undefined });
    else this.copies.send({ retry, topic: retryTopic, comesBack: true });
  }

  private run(retry: PendingRetry): void {
    const route = this.context.routeNamed(retry.record.handler);
    if (!route) return this.giveUp(retry);
    this.byHandler.get(route.name)?.delete(retry);
    this.context.deliver(route, retry);
  }

  private giveUp(retry: PendingRetry): void {
    this.byHandler.get(retry.record.handler)?.delete(retry);
    this.context.pending.forget(retry);
  }
}
