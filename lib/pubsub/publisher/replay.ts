import { type Clock, ClockScope, systemClock, type Timer } from '../../core/clock.js';
import type { Duration } from '../../core/duration.js';
import { ConfigurationError, OutcomesError } from '../../core/errors.js';
import { type Message, NO_HISTORY } from '../../core/message.js';
import { checkOptions, option, positiveDurationOption, textOption } from '../../core/options/schemas.js';
import { connectToGoogle } from '../client/google-api.js';
import { resourceNameFault } from '../client/names.js';
import type { PubSubRoute } from '../consumer/context.js';
import { originalOf } from '../consumer/dead-letter.js';
import { PubSubDriver } from '../consumer/driver.js';
import { checkHandlerOptions, checkPubSubOptions, type GoogleClientOptions } from '../options.js';
import type { PubSubDelivery } from '../pubsub.delivery.js';

export interface ReplayOptions extends GoogleClientOptions {
  /** The subscription that holds the dead letters, short or full. */
  subscription: string;
  /** Where they go. Every subscription of this topic gets them. */
  topic: string;
  /** Called with the count so far, after each letter. */
  onProgress?: (replayed: number) => void;
  /** Pub/Sub never says that a subscription is empty, so the replay ends after this long with no letter. Default 5 s. */
  quietTime?: Duration;
  /** How long it waits for the service at first. Default 15 s. */
  connectTimeout?: Duration;
}

const OWNER = 'replayDeadLetters';
/** A letter that is newer than the replay is held to its end, so that it neither loops nor blocks older ones. */
const HOLD = { action: 'retry', delay: 24 * 3_600_000, requested: true, history: NO_HISTORY } as const;
const MOST_HELD = 1_000_000;

const replayShape = {
  subscription: textOption,
  topic: textOption,
  onProgress: option('a function', (value) =>
    typeof value === 'function' ? (value as (replayed: number) => void) : undefined,
  ).optional(),
  quietTime: positiveDurationOption.default(5000),
};

/**
 * Moves the letters that a subscription has now back to a topic, without their dead-letter attributes, and resolves to
 * their number. Each is acknowledged once its publish is confirmed. It stops at the first failure.
 */
export async function replayDeadLetters(options: ReplayOptions): Promise<number> {
  const { subscription, topic, onProgress, quietTime, ...client } = options;
  const checked = checkOptions(replayShape, { subscription, topic, onProgress, quietTime }, { of: OWNER });
  for (const [name, kind] of [
    [subscription, 'subscriptions'],
    [topic, 'topics'],
  ] as const) {
    const fault = resourceNameFault(name, kind);
    if (fault) throw new ConfigurationError(`${OWNER} cannot use '${name}': ${fault}.`);
  }
  const clock = new ClockScope(systemClock);
  try {
    return await new Replay(checked, client, clock).run();
  } finally {
    clock.end();
  }
}

/** A consumer of its own, so that leases, reconnects and ordering keys work as they do for a handler. */
class Replay {
  private readonly driver: PubSubDriver;
  private readonly route: PubSubRoute;
  private readonly startedAt: number;
  private replayed = 0;
  private publishing = 0;
  private failure: unknown;
  private lastLetterAt = 0;
  private timer: Timer | undefined;
  private end = (): void => undefined;

  constructor(
    private readonly options: Pick<ReplayOptions, 'subscription' | 'topic' | 'onProgress'> & { quietTime: number },
    client: GoogleClientOptions,
    private readonly clock: Clock,
  ) {
    const { subscription: name } = options;
    const report = (error: OutcomesError): void => {
      if (error.code === 'SETTLEMENT_FAILED') this.failure ??= error;
    };
    const host = { clock, report, deadLettered: () => undefined, setStatus: () => undefined };
    this.driver = new PubSubDriver(host, checkPubSubOptions(client, OWNER), connectToGoogle);
    this.route = {
      name,
      pattern: name,
      settings: checkHandlerOptions({ extraHeld: MOST_HELD }, { name, pattern: name }),
      deliver: (message) => this.take(message),
      reject: (message) => this.take(message),
    };
    this.startedAt = clock.now();
  }

  async run(): Promise<number> {
    try {
      await this.driver.open([this.route]);
      await new Promise<void>((resolve) => {
        this.end = resolve;
        this.lastLetterAt = this.clock.elapsed();
        this.driver.startIntake();
        this.endWhenQuiet();
      });
    } finally {
      this.timer?.cancel();
      this.driver.handBackAll();
      await this.driver.close();
    }
    if (this.failure !== undefined) throw this.failure;
    return this.replayed;
  }

  private take(message: Message<PubSubDelivery>): void {
    if (this.failure !== undefined || !message.begin()) return;
    if (message.delivery.publishTime.getTime() > this.startedAt) message.settle(HOLD);
    else void this.move(message);
  }

  private async move(message: Message<PubSubDelivery>): Promise<void> {
    this.publishing++;
    try {
      await this.driver.publish(this.options.topic, originalOf(message.delivery));
      message.settle({ action: 'ack' });
      this.replayed++;
      this.options.onProgress?.(this.replayed);
    } catch (error) {
      this.failure ??= error;
    }
    this.lastLetterAt = this.clock.elapsed();
    if (--this.publishing === 0 && this.failure !== undefined) this.end();
  }

  private endWhenQuiet(): void {
    const { quietTime } = this.options;
    const left = this.publishing > 0 ? quietTime : this.lastLetterAt + quietTime - this.clock.elapsed();
    if (left > 0) {
      this.timer = this.clock.after(left, () => this.endWhenQuiet());
      return;
    }
    // A broken stream is quiet too.
    const problem = this.driver.state(this.route).problems.find(Boolean);
    if (problem) this.failure ??= new OutcomesError('REPLAY_FAILED', `Letters may remain: ${problem}`);
    this.end();
  }
}
