import { type Clock, sleep } from '../../core/clock.js';
import { OutcomesError } from '../../core/errors.js';
import { NO_HISTORY } from '../../core/message.js';
import { Connection } from '../connection/connection.js';
import type { Endpoint } from '../connection/endpoint.js';
import { keptProperties, RETRY_ID_HEADER } from '../consumer/properties.js';
import { filterWithId, sharedFilter } from '../consumer/subscription-id.js';
import type { InboundPacket } from '../link.js';
import { newRecordId } from '../stores/record-id.js';
import type { Records } from '../stores/records.js';
import { NO_HANDLER, type RetryRecord } from '../stores/retry-store.js';
import { isStoreTraffic } from '../stores/store-topics.js';

const WINDOW = 1000;
const STEP = 20;
/** The session is empty when nothing has come for this long. */
const QUIET = 2000;
const KEPT_SECONDS = 7 * 24 * 3600;

export interface DrainOptions {
  /** The session's filters. MQTT 5 finds a busy one by itself; name them to be sure, and always on MQTT 3.1.1. */
  filters?: readonly string[];
  onProgress?: (count: number) => void;
}

/** Each message is acknowledged only once it is in the store, from where a replica routes it by its topic. */
export async function drainSession(
  endpoint: Endpoint,
  { records, clock, group }: { records: Records; clock: Clock; group: string | undefined },
  { filters = [], onProgress }: DrainOptions,
): Promise<number> {
  const arrived: InboundPacket[] = [];
  const session = { clean: false, properties: { receiveMaximum: WINDOW, sessionExpiryInterval: KEPT_SECONDS } };
  const connection = new Connection(endpoint.with(session), clock, { message: (packet) => arrived.push(packet) });
  const link = await connection.open();
  const seenIds = new Set<number>();
  let count = 0;
  let isEmpty = false;
  try {
    await link.unsubscribe(filters.flatMap((filter) => [filter, sharedFilter(filter, group)]));
    for (let heardAt = clock.now(); arrived.length > 0 || clock.now() - heardAt < QUIET; await sleep(clock, STEP)) {
      if (connection.link !== link) {
        const text = `The connection as '${endpoint.options.clientId}' ended. If that replica still runs, stop it first.`;
        throw new OutcomesError('CONNECTION_LOST', text);
      }
      const packets = arrived.splice(0, WINDOW);
      if (packets.length === 0) continue;
      for (const { topic, properties } of packets) {
        for (const id of [properties?.subscriptionIdentifier ?? []].flat().filter((each) => !seenIds.has(each))) {
          seenIds.add(id);
          await link.unsubscribe([filterWithId(id, topic, [undefined, group]) ?? []].flat());
        }
      }
      const own = packets.filter(
        (packet) => !isStoreTraffic(packet) && !packet.properties?.userProperties?.[RETRY_ID_HEADER],
      );
      await records.offer(own.map((packet) => recordOf(packet, clock.now())));
      link.acknowledge(packets.flatMap(({ messageId }) => messageId ?? []));
      count += own.length;
      onProgress?.(count);
      heardAt = clock.now();
    }
    isEmpty = true;
  } finally {
    await connection.close({ endSession: isEmpty });
  }
  return count;
}

function recordOf(packet: InboundPacket, now: number): RetryRecord {
  return {
    id: newRecordId(),
    handler: NO_HANDLER,
    topic: packet.topic,
    body: packet.payload,
    properties: keptProperties(packet),
    qos: packet.qos === 0 ? 0 : 1,
    retained: packet.retain,
    firstReceivedAt: now,
    attempts: 0,
    dueAt: now,
    publishCopy: false,
    history: NO_HISTORY,
  };
}
