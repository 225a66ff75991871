import { lingerFor } from '../../core/clock.js';
import { DEAD_LETTER_HEADERS, deadLetterHeaders } from '../../core/dead-letter.js';
import type { DriverHost } from '../../core/driver.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import { Waiters } from '../../core/waiters.js';
import { type ShelvedLetter, sizeOf } from '../../store/record.js';
import { publishOn } from '../connection/connection.js';
import { Reason } from '../connection/link-errors.js';
import type { MqttDelivery } from '../delivery.js';
import type { LinkError, LinkSource, MqttLink } from '../link.js';
import { onwardProperties } from '../properties.js';

/** Some brokers refuse a publish by closing the connection. */
const MAX_CUT_OFFS = 2;
/** About what the message behind a letter takes. */
const LETTER_OVERHEAD = 3000;

/** Publishes dead letters to their handlers' topics, and waits for a broker that is away. */
export class LetterPost {
  private readonly linked = new Waiters();
  private bytes = 0;
  private isClosing = false;

  /** Letters that wait for the broker are outside the back-pressure, so they have `maxBytes` of their own. */
  constructor(
    private readonly host: DriverHost<MqttDelivery>,
    private readonly connection: LinkSource,
    private readonly maxBytes: number,
  ) {}

  linkChanged(): void {
    this.linked.wake();
  }

  stopWaiting(): void {
    this.isClosing = true;
    this.linked.wake();
  }

  /** Resolves to whether the topic has got it. */
  async publish(letter: ShelvedLetter, topic: string): Promise<boolean> {
    // Services that read each other's dead letters would pass one back and forth for ever.
    if (letter.properties.userProperties?.[DEAD_LETTER_HEADERS.reason] !== undefined) return false;
    const weight = sizeOf(letter) + LETTER_OVERHEAD;
    const hasRoom = this.bytes < this.maxBytes;
    this.bytes += weight;
    const fault = hasRoom ? await this.send(letter, topic) : 'too many letters wait for the broker';
    this.bytes -= weight;
    if (fault === undefined) return true;
    const text = `a dead letter goes only to the shelf, and not to '${topic}': ${fault}.`;
    this.host.report(new OutcomesError('DEAD_LETTER_DIVERTED', text, { handler: letter.handler }));
    return false;
  }

  /** Resolves to why it failed, if it did. */
  private async send(letter: ShelvedLetter, topic: string): Promise<string | undefined> {
    for (let cutOffs = 1; ; cutOffs++) {
      while (!this.connection.link && !this.isClosing) await this.linked.wait();
      const { link } = this.connection;
      if (!link) return 'the broker is away';
      try {
        return (await publishLetter(link, letter, topic)) === Reason.noSubscriber ? 'it has no subscriber' : undefined;
      } catch (error) {
        if ((error as LinkError).refused || cutOffs === MAX_CUT_OFFS) return describeError(error);
        await lingerFor(this.host.clock, 0);
      }
    }
  }
}

function publishLetter(link: MqttLink, letter: ShelvedLetter, topic: string): Promise<number> {
  const { attempts, reason, deadAt, messageId: id } = letter;
  const { protocolVersion, maximumQoS } = link.features;
  const headers = deadLetterHeaders({ reason, source: letter.topic, attempts, time: deadAt, id });
  const properties = protocolVersion === 5 ? onwardProperties(letter, attempts - 1, deadAt, headers) : undefined;
  return publishOn(link, { topic, payload: letter.body, qos: maximumQoS === 0 ? 0 : 1, retain: false, properties });
}
