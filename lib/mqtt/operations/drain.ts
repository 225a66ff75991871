import { randomUUID } from 'node:crypto';
import { type Clock, sleep } from '../../core/clock.js';
import type { ErrorCode } from '../../core/error-codes.js';
import { OutcomesError } from '../../core/errors.js';
import { NO_HISTORY } from '../../core/message.js';
import { Connection } from '../connection/connection.js';
import type { Endpoint } from '../connection/endpoint.js';
import { expiryOf, keptProperties, RETRY_ID_HEADER } from '../properties.js';
import { filterWithId, sharedFilter } from '../subscriptions/subscription-id.js';
import type { InboundPacket, MqttLink } from '../link.js';
import { NO_HANDLER, ORDER_STEP, type RetryRecord } from '../../store/record.js';
import { isStoreTraffic, storeRoot } from '../retained-store/store-topics.js';

const SESSION = { clean: false, properties: { receiveMaximum: 1000, sessionExpiryInterval: 7 * 24 * 3600 } };
const STEP = 20;
const PATIENCE = 30_000;
/** Each round lasts a while, to see the session's busy filters. */
const SHORTEST_ROUND = 1000;
const MAX_ROUNDS = 30;

export interface DrainOptions {
  /** The session's filters. MQTT 5 finds a busy one by itself; name them to be sure, and always on MQTT 3.1.1. */
  filters?: readonly string[];
  onProgress?(count: number): void;
}

export interface DrainContext {
  readonly put: (records: readonly RetryRecord[]) => Promise<void>;
  readonly clock: Clock;
  readonly prefix: string;
  readonly group: string | undefined;
}

/** Empties a session into the store, from where a replica routes each message by its topic, and then ends it. */
export class Drain {
  private readonly connection: Connection;
  private readonly markerTopic: string;
  private readonly arrived: InboundPacket[] = [];
  /** The filters that have brought a message, by subscription id, where they can be worked out. */
  private readonly filters = new Map<number, string | undefined>();
  private count = 0;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly context: DrainContext,
    private readonly options: DrainOptions,
  ) {
    this.markerTopic = `${storeRoot(context.prefix)}readers/${randomUUID()}`;
    this.connection = new Connection(endpoint.with(SESSION), context.clock, {
      message: (packet) => this.arrived.push(packet),
    });
  }

  /** Resolves to the number of messages. After a failure the session stays, with all that is not in the store. */
  async run(): Promise<number> {
    const link = await this.connection.open();
    let isEmpty = !link.features.sessionPresent;
    try {
      if (isEmpty) throw this.failure('NOT_FOUND', 'the broker has no such session');
      await link.subscribe([{ filter: this.markerTopic, qos: 1 }]);
      // The backlog comes first, since a broker may discard what is queued for a filter that is unsubscribed.
      await this.round(link);
      const named = (this.options.filters ?? []).flatMap((filter) => [
        filter,
        sharedFilter(filter, this.context.group),
      ]);
      for (let rounds = 0; !isEmpty; rounds++) {
        if (rounds === MAX_ROUNDS)
          throw this.failure('DRAIN_FAILED', "messages keep coming: name the session's filters");
        await link.unsubscribe([...named, ...[...this.filters.values()].filter((filter) => filter !== undefined)]);
        isEmpty = (await this.round(link)) === 0 && this.arrived.length === 0;
      }
      return this.count;
    } finally {
      await this.connection.close({ endSession: isEmpty });
    }
  }

  /** Stores all that is queued now, which is what comes before a marker. Silence would prove nothing. */
  private async round(link: MqttLink): Promise<number> {
    const { clock } = this.context;
    const payload = Buffer.from(randomUUID());
    const before = this.count;
    let heardAt = clock.elapsed();
    let markAt = heardAt + SHORTEST_ROUND;
    for (; ; await sleep(clock, STEP)) {
      if (this.connection.link !== link)
        throw this.failure('DRAIN_FAILED', 'the connection ended. Is that replica running?');
      if (clock.elapsed() - heardAt > PATIENCE)
        throw this.failure('DRAIN_FAILED', 'a marker sent through it did not come back');
      if (clock.elapsed() >= markAt) {
        // Sent again and again, as a full queue drops it.
        link.publish({ topic: this.markerTopic, payload, qos: 1, retain: false }, () => undefined);
        markAt = clock.elapsed() + SHORTEST_ROUND;
      }
      const packets = this.arrived.splice(0);
      if (packets.length === 0) continue;
      await this.store(link, packets);
      heardAt = clock.elapsed();
      if (packets.some((packet) => packet.payload.equals(payload))) break;
    }
    return this.count - before;
  }

  /** Each is acknowledged only once it is in the store. */
  private async store(link: MqttLink, packets: InboundPacket[]): Promise<void> {
    const { put, clock, group } = this.context;
    const own = packets.filter(
      (packet) => !isStoreTraffic(packet) && packet.properties?.userProperties?.[RETRY_ID_HEADER] === undefined,
    );
    for (const { topic, properties } of own) {
      for (const id of [properties?.subscriptionIdentifier ?? []].flat()) {
        if (!this.filters.has(id)) this.filters.set(id, filterWithId(id, topic, [undefined, group]));
      }
    }
    const now = clock.now();
    await put(own.map((packet, index) => ({ ...recordOf(packet, now), dueAt: now + index * ORDER_STEP })));
    link.acknowledge(packets.flatMap(({ messageId }) => messageId ?? []));
    this.count += own.length;
    this.options.onProgress?.(this.count);
  }

  private failure(code: ErrorCode, text: string): OutcomesError {
    return new OutcomesError(code, `The session of '${this.endpoint.options.clientId}' was not drained: ${text}`);
  }
}

function recordOf(packet: InboundPacket, now: number): Omit<RetryRecord, 'dueAt'> {
  return {
    id: randomUUID(),
    messageId: randomUUID(),
    handler: NO_HANDLER,
    topic: packet.topic,
    body: packet.payload,
    properties: keptProperties(packet),
    qos: packet.qos === 0 ? 0 : 1,
    retained: packet.retain,
    expiresAt: expiryOf(packet, now),
    firstReceivedAt: now,
    attempts: 0,
    publishCopy: false,
    history: NO_HISTORY,
  };
}
