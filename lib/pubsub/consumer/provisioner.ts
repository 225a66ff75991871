import { type Clock, ClockScope, sleep } from '../../core/clock.js';
import { OutcomesError } from '../../core/errors.js';
import type { ApiError, PubSubApi } from '../api.js';
import { topicPath } from '../client/names.js';
import { isTransient, Status } from '../client/status.js';
import { definitionOf } from '../subscription-setup.js';
import type { PubSubRoute } from './context.js';

const RETRY_DELAY = 500;

/** Creates what `createWithTopic` asks for. */
export class Provisioner {
  /** Why the last call failed. A refusal is not fatal: the subscription may exist, and then subscribing is enough. */
  failure: ApiError | undefined;
  private readonly clock: ClockScope;

  constructor(
    private readonly api: PubSubApi,
    clock: Clock,
  ) {
    this.clock = new ClockScope(clock);
  }

  /** `routes` share one subscription. It retries through an outage until `stop`. */
  async provide(routes: readonly PubSubRoute[]): Promise<void> {
    const settings = routes.map((route) => route.settings).filter(({ createWithTopic }) => createWithTopic);
    const setup = settings[0]?.createWithTopic;
    if (!setup) return;
    const letterTopics = new Set([setup.deadLetterPolicy?.topic, ...settings.map((each) => each.deadLetterTopic)]);
    for (const topic of letterTopics) if (topic !== undefined) await this.createLetterTopic(this.pathOf(topic));

    // The subscription comes first, so that a topic that exists, perhaps another team's, is never touched.
    const [{ subscription, ackExtension }] = settings;
    const definition = {
      ...definitionOf(this.api.projectId, subscription, setup),
      ackDeadlineSeconds: ackExtension / 1000,
    };
    const create = (): Promise<void> => this.api.createSubscription(definition);
    if ((await this.statusOf(create)) !== Status.NOT_FOUND) return;
    await this.statusOf(() => this.api.createTopic(definition.topic));
    if (!this.failure) await this.statusOf(create);
  }

  stop(): void {
    this.clock.end();
  }

  /** Pub/Sub discards what is published to a topic with no subscription, so one that we create gets one. */
  private async createLetterTopic(topic: string): Promise<void> {
    if ((await this.statusOf(() => this.api.createTopic(topic))) !== Status.OK) return;
    const name = `${topic.replace(/\/topics\/(?=[^/]*$)/, '/subscriptions/')}-kept`;
    // Nobody reads it, and by default the service deletes a subscription that is idle for 31 days.
    await this.statusOf(() => this.api.createSubscription({ name, topic, expirationPolicy: {} }));
    if (!this.failure) return;
    const text = `The new topic '${topic}' keeps no dead letter until it has a subscription. Create one: ${this.failure.message}`;
    throw new OutcomesError('CONNECTION_FAILED', text, { cause: this.failure });
  }

  private pathOf(topic: string): string {
    return topicPath(this.api.projectId, topic);
  }

  private async statusOf(call: () => Promise<void>): Promise<number> {
    for (let isRetry = false; ; isRetry = true) {
      const error = await call().catch((failure: ApiError) => failure);
      this.failure = error && error.code !== Status.ALREADY_EXISTS ? error : undefined;
      // The call before may have lost only its answer.
      if (isRetry && !this.failure) return Status.OK;
      if (!isTransient(error)) return error ? error.code : Status.OK;
      await sleep(this.clock, RETRY_DELAY);
    }
  }
}
