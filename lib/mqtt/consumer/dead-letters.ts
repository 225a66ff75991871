import { DEAD_LETTER_HEADERS, deadLetterHeaders } from '../../core/dead-letter.js';
import type { DriverHost } from '../../core/driver.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import type { Dead } from '../../core/message.js';
import { safeText } from '../../core/safe-text.js';
import { Reason } from '../connection/link-errors.js';
import type { MqttDelivery } from '../delivery.js';
import type { MqttLink } from '../link.js';
import type { RetryStore, ShelvedLetter } from '../stores/retry-store.js';
import { type BackPressure, MESSAGE_OVERHEAD } from './back-pressure.js';
import type { MqttMessage } from './message.js';
import { sizeOf } from './pending.js';
import { onwardProperties } from './properties.js';
import type { StoreCalls } from './store-calls.js';

/** Some brokers refuse a publish by closing the connection. */
const MAX_CUT_OFFS = 2;

interface Posting {
  readonly message: MqttMessage;
  readonly letter: ShelvedLetter;
  readonly weight: number;
  readonly confirmed: () => void;
  cutOffs: number;
}

export interface DeadLetterContext {
  readonly host: DriverHost<MqttDelivery>;
  readonly store: RetryStore;
  readonly writes: StoreCalls;
  readonly pressure: BackPressure;
  /** Letters that wait for the broker are outside the back-pressure. Past this, they go to the shelf. */
  readonly maxBytes: number;
}

/** Publishes each dead letter to its handler's topic, and shelves it too: a subscriber may only be watching. */
export class DeadLetters {
  private link: MqttLink | undefined;
  private readonly unsent: Posting[] = [];
  private bytes = 0;
  private isClosing = false;
  private answered: (() => void) | undefined;

  constructor(private readonly context: DeadLetterContext) {}

  get isIdle(): boolean {
    return this.bytes === 0;
  }

  /** Letters wait while there is no link. */
  setLink(link: MqttLink | undefined): void {
    this.link = link;
    this.sendUnsent();
  }

  post(message: MqttMessage, { reason, invalid }: Dead, confirmed: () => void): void {
    const deadAt = this.context.host.clock.now();
    const letter = { ...message.toStored(message.attempt), reason: safeText(reason), deadAt, invalid };
    const posting = { message, letter, weight: sizeOf(letter) + MESSAGE_OVERHEAD, confirmed, cutOffs: 0 };
    // Services that read each other's dead letters would pass one back and forth for ever.
    const failsAgain = letter.properties.userProperties?.[DEAD_LETTER_HEADERS.reason] !== undefined;
    const hasTopic = message.route.settings.deadLetterTopic !== undefined;
    if (!hasTopic || failsAgain || this.bytes >= this.context.maxBytes) return this.shelve(posting, undefined);
    this.bytes += posting.weight;
    this.send(posting);
  }

  /** Stops waiting for a link, and resolves when the broker has answered for every letter. */
  flush(): Promise<void> {
    this.isClosing = true;
    this.sendUnsent();
    return this.isIdle ? Promise.resolve() : new Promise((resolve) => (this.answered = resolve));
  }

  private sendUnsent(): void {
    for (const posting of this.unsent.splice(0)) this.send(posting);
  }

  private send(posting: Posting): void {
    const { link } = this;
    if (!link) return this.isClosing ? this.fail(posting, 'the broker is away') : void this.unsent.push(posting);
    const { letter } = posting;
    const { attempts, reason, deadAt } = letter;
    const topic = posting.message.route.settings.deadLetterTopic as string;
    const { protocolVersion, maximumQoS } = link.features;
    const headers = deadLetterHeaders({ reason, source: letter.topic, attempts, time: deadAt, id: posting.message.id });
    const properties = protocolVersion === 5 ? onwardProperties(letter, attempts - 1, deadAt, headers) : undefined;
    const qos = maximumQoS === 0 ? 0 : 1;
    link.publish({ topic, payload: letter.body, qos, retain: false, properties }, (error, reasonCode) => {
      if (error && !error.refused && ++posting.cutOffs < MAX_CUT_OFFS) {
        this.unsent.push(posting);
        return void this.context.host.clock.linger(0, () => this.sendUnsent());
      }
      if (error) return this.fail(posting, describeError(error));
      if (reasonCode === Reason.noSubscriber) return this.fail(posting, 'it has no subscriber');
      this.shelve(posting, topic);
      this.forget(posting);
    });
  }

  private fail(posting: Posting, cause: string): void {
    const { name: handler, settings } = posting.message.route;
    const text = `a dead letter goes only to the dead shelf, and not to '${settings.deadLetterTopic}': ${cause}.`;
    this.context.host.report(new OutcomesError('DEAD_LETTER_DIVERTED', text, { handler }));
    this.shelve(posting, undefined);
    this.forget(posting);
  }

  private forget({ weight }: Posting): void {
    this.bytes -= weight;
    if (this.isIdle) this.answered?.();
  }

  private shelve(posting: Posting, publishedTo: string | undefined): void {
    const { host, writes, store, pressure } = this.context;
    const { handler, reason } = posting.letter;
    pressure.add(posting.weight);
    writes.push({
      key: undefined,
      handler,
      purpose: 'shelve a dead letter, so its message stays unacknowledged',
      attempt: () => store.shelve(posting.letter, publishedTo !== undefined),
      succeeded: () => {
        posting.confirmed();
        host.deadLettered({ handler, delivery: posting.message.delivery, reason, topic: publishedTo });
        pressure.remove(posting.weight);
      },
    });
  }
}
