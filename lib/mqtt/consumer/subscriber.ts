import type { Timer } from '../../core/clock.js';
import type { DriverHost } from '../../core/driver.js';
import { OutcomesError } from '../../core/errors.js';
import { Reason } from '../connection/link-errors.js';
import { splitShare } from '../connection/topics.js';
import type { MqttDelivery } from '../delivery.js';
import type { LinkError, MqttLink, SubscribeRequest } from '../link.js';
import type { MqttRoute } from './message.js';
import type { Router, Subscription } from './router.js';

const ASK_AGAIN_AFTER = 30_000;
const SHARING_NOT_SUPPORTED = 158;

type Waiter = (refusal: OutcomesError | undefined) => void;

/** Keeps the session's subscriptions in place, from one connection to the next. */
export class Subscriber {
  /** Those that the broker has yet to accept, and who waits for its answer. */
  private readonly wanted = new Map<Subscription, Waiter[]>();
  private readonly refusals = new Map<Subscription, string>();
  private link: MqttLink | undefined;
  private timer: Timer | undefined;
  private hasLeft = false;

  constructor(
    private readonly router: Router,
    private readonly host: DriverHost<MqttDelivery>,
  ) {}

  setLink(link: MqttLink | undefined): void {
    this.link = link;
    for (const subscription of link ? this.router.subscriptions : []) {
      // Across a restart Mosquitto keeps a session, but not its shared subscriptions.
      if (!link?.features.sessionPresent || isShared(subscription.filter)) this.want(subscription);
    }
    this.askAll();
  }

  /** Rejects with the first refusal. */
  async subscribe(subscriptions: readonly Subscription[]): Promise<void> {
    const answers = [...new Set(subscriptions)].map((subscription) => {
      const answer = new Promise<OutcomesError | undefined>((resolve) => this.want(subscription).push(resolve));
      this.ask(subscription);
      return answer;
    });
    const refusal = (await Promise.all(answers)).find((answer) => answer);
    if (refusal) throw refusal;
  }

  /** Lets `subscribe` resolve without the answer. A refusal is then reported when it comes. */
  stopWaiting(): void {
    for (const waiters of this.wanted.values()) for (const resolve of waiters.splice(0)) resolve(undefined);
  }

  /** Only for a session that is about to end: what is published from now on is not queued for it. */
  async unsubscribeAll(): Promise<void> {
    this.hasLeft = true;
    if (!this.link) throw new Error('the broker is away');
    await this.link.unsubscribe(this.router.subscriptions.map(({ filter }) => filter));
  }

  problems(route: MqttRoute): string[] {
    return [...this.refusals].filter(([{ routes }]) => routes.includes(route)).map(([, text]) => text);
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
    if (this.hasLeft || !this.link) return;
    const request = requestFor(subscription, this.link);
    this.link.subscribe([request]).then(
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
