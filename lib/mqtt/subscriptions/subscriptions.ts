import type { Timer } from '../../core/clock.js';
import type { DriverHost } from '../../core/driver.js';
import { OutcomesError } from '../../core/errors.js';
import { HANDLER_GRACE } from '../../store/orphans.js';
import { Reason } from '../connection/link-errors.js';
import { splitShare } from '../connection/topics.js';
import type { MqttDelivery } from '../delivery.js';
import type { LinkError, LinkSource, MqttLink, SubscribeRequest } from '../link.js';
import type { MqttRoute } from '../message.js';
import { Router, type Subscription } from './router.js';
import { filterWithId } from './subscription-id.js';

const ASK_AGAIN_AFTER = 30_000;
const SHARING_NOT_SUPPORTED = 158;

type Waiter = (refusal: OutcomesError | undefined) => void;

/** Keeps the session's subscriptions the same as the handlers', from one connection and one release to the next. */
export class Subscriptions {
  readonly router: Router;
  /** Those that the broker has yet to accept, and who waits for its answer. */
  private readonly wanted = new Map<Subscription, Waiter[]>();
  private readonly refusals = new Map<Subscription, string>();
  /** The ids that packets have come under, and that no handler has. */
  private readonly staleIds = new Set<number>();
  private timer: Timer | undefined;
  private hasLeft = false;

  constructor(
    private readonly host: DriverHost<MqttDelivery>,
    private readonly connection: LinkSource,
    hasHeaders: boolean,
  ) {
    this.router = new Router(hasHeaders, (id, topic) => {
      if (!this.staleIds.has(id)) host.clock.after(HANDLER_GRACE, () => void this.removeStale(id, topic));
      this.staleIds.add(id);
    });
  }

  restore({ features }: MqttLink): void {
    for (const subscription of this.router.subscriptions) {
      // Across a restart Mosquitto keeps a session, but not its shared subscriptions.
      if (!features.sessionPresent || isShared(subscription.filter)) this.want(subscription);
    }
    this.askAll();
  }

  /** Rejects with the first refusal. */
  async add(routes: readonly MqttRoute[]): Promise<void> {
    const answers = [...new Set(routes.flatMap((route) => this.router.add(route)))].map((subscription) => {
      const answer = new Promise<OutcomesError | undefined>((resolve) => this.want(subscription).push(resolve));
      this.ask(subscription);
      return answer;
    });
    const refusal = (await Promise.all(answers)).find((answer) => answer);
    if (refusal) throw refusal;
  }

  /** Lets `add` resolve without the answer. A refusal is then reported when it comes. */
  stopWaiting(): void {
    for (const waiters of this.wanted.values()) for (const resolve of waiters.splice(0)) resolve(undefined);
  }

  /** Only for a session that is about to end: what is published from now on is not queued for it. */
  async leaveAll(): Promise<void> {
    this.hasLeft = true;
    await this.unsubscribe(this.router.subscriptions.map(({ filter }) => filter));
  }

  problems(route: MqttRoute): string[] {
    return [...this.refusals].filter(([{ routes }]) => routes.includes(route)).map(([, text]) => text);
  }

  private async unsubscribe(filters: readonly string[]): Promise<void> {
    if (!this.connection.link) throw new Error('the broker is away');
    await this.connection.link.unsubscribe(filters);
  }

  private async removeStale(id: number, topic: string): Promise<void> {
    if (this.router.hasId(id)) return;
    const filter = filterWithId(id, topic, this.router.groups);
    try {
      if (filter !== undefined) await this.unsubscribe([filter]);
    } catch {
      return void this.staleIds.delete(id);
    }
    const text =
      filter === undefined
        ? `The session has a subscription that matches '${topic}' and that no handler has, such as one of an earlier ` +
          `group. Remove it with server.unwrap().unsubscribe(filter).`
        : `Unsubscribed from '${filter}', which the session had and no handler has any more.`;
    this.host.report(new OutcomesError('STALE_SUBSCRIPTION', text));
  }

  private want(subscription: Subscription): Waiter[] {
    const waiters = this.wanted.get(subscription) ?? [];
    this.wanted.set(subscription, waiters);
    return waiters;
  }

  private askAll(): void {
    this.timer?.cancel();
    this.timer = undefined;
    for (const subscription of this.wanted.keys()) {
      if (subscription.routes.length > 0) this.ask(subscription);
      else this.forget(subscription);
    }
  }

  private ask(subscription: Subscription): void {
    const { link } = this.connection;
    if (this.hasLeft || !link) return;
    const request = requestFor(subscription, link);
    link.subscribe([request]).then(
      ([code]) => this.answered(subscription, code, request.qos),
      // Where the connection ended instead, the next one asks again.
      (error: LinkError) => error.refused && this.answered(subscription, error.reasonCode ?? Reason.unspecified, 0),
    );
  }

  private answered(subscription: Subscription, code: number, askedQos: number): void {
    const { filter, routes } = subscription;
    const handler = routes.at(0)?.name;
    const waiters = this.wanted.get(subscription)?.splice(0) ?? [];
    let refusal: OutcomesError | undefined;
    if (code >= Reason.unspecified) {
      const fix = code === SHARING_NOT_SUPPORTED ? 'Set group: false' : "Check the broker's access rules";
      const text = `the broker refused the subscription to '${filter}' (reason code ${code}). ${fix}.`;
      refusal = new OutcomesError('SUBSCRIPTION_REFUSED', text, { handler });
      this.refusals.set(subscription, text);
      this.timer ??= this.host.clock.after(ASK_AGAIN_AFTER, () => this.askAll());
      if (waiters.length === 0) this.host.report(refusal);
    } else this.forget(subscription);
    if (code < askedQos) {
      const text = `the broker grants only QoS 0 on '${filter}', so a crash can lose its messages. Allow QoS 1 there.`;
      this.host.report(new OutcomesError('QOS_DOWNGRADED', text, { handler }));
    }
    for (const resolve of waiters) resolve(refusal);
  }

  private forget(subscription: Subscription): void {
    this.wanted.delete(subscription);
    this.refusals.delete(subscription);
  }
}

function isShared(filter: string): boolean {
  return splitShare(filter).group !== undefined;
}

function requestFor({ filter, id, routes }: Subscription, { features }: MqttLink): SubscribeRequest {
  return {
    filter,
    qos: routes.some(({ settings }) => settings.qos === 1) ? 1 : 0,
    id: features.subscriptionIdentifiersAvailable ? id : undefined,
    // The specification gives a shared subscription no retained messages, but Mosquitto 2.0.11 would.
    retainHandling: isShared(filter) || routes.every(({ settings }) => settings.retained === 'skip') ? 2 : 0,
  };
}
