import { type Headers, RETRY_COUNT_HEADER } from '../core/delivery.js';
import type { InboundPacket, PublishProperties } from './link.js';
import type { KeptProperties, StoredMessage } from '../store/record.js';

/** Marks a packet as the copy of a retry, and names its record. */
export const RETRY_ID_HEADER = 'x-retry-id';

const COUNT = /^\d{1,9}$/;

/** A count that is missing or malformed reads as 0. */
export function retryCountOf(packet: InboundPacket): number {
  const count = packet.properties?.userProperties?.[RETRY_COUNT_HEADER];
  return typeof count === 'string' && COUNT.test(count) ? Number(count) : 0;
}

/** A copy, so that what a handler does to it reaches no other handler and no retry. */
export function headersOf(packet: InboundPacket): Headers {
  const headers = { ...packet.properties?.userProperties };
  if (RETRY_COUNT_HEADER in headers) headers[RETRY_COUNT_HEADER] = String(retryCountOf(packet));
  return headers;
}

/** Leaves out what belongs to one hop, such as a subscription identifier or a topic alias. */
export function keptProperties({ properties = {} }: InboundPacket): KeptProperties {
  const { userProperties, contentType, responseTopic, correlationData, payloadFormatIndicator } = properties;
  return {
    ...(userProperties && { userProperties }),
    ...(contentType !== undefined && { contentType }),
    ...(responseTopic !== undefined && { responseTopic }),
    ...(correlationData && { correlationData: Buffer.from(correlationData) }),
    ...(payloadFormatIndicator !== undefined && { payloadFormatIndicator }),
  };
}

/** When a packet's message expiry ends. A broker counts whole seconds, so one that it sends with 0 left has under one. */
export function expiryOf({ properties }: InboundPacket, receivedAt: number): number | undefined {
  const seconds = properties?.messageExpiryInterval;
  return seconds === undefined ? undefined : receivedAt + Math.max(seconds, 1) * 1000;
}

/** A stored message's properties as they are sent on: with its count, what is left of its expiry, and `added`. */
export function onwardProperties(
  stored: StoredMessage,
  retryCount: number,
  now: number,
  added?: Readonly<Record<string, string>>,
): PublishProperties {
  const { userProperties: own, ...properties } = stored.properties;
  const userProperties = { ...own, ...added };
  if (retryCount > 0) userProperties[RETRY_COUNT_HEADER] = String(retryCount);
  else delete userProperties[RETRY_COUNT_HEADER];
  const secondsLeft = Math.ceil(((stored.expiresAt ?? now) - now) / 1000);
  return {
    ...properties,
    ...(Object.keys(userProperties).length > 0 && { userProperties }),
    ...(secondsLeft > 0 && { messageExpiryInterval: secondsLeft }),
  };
}

/** The packet that a handler sees in a retry. */
export function packetOf(stored: StoredMessage, now: number): InboundPacket {
  const { topic, body: payload, qos, retained: retain, attempts } = stored;
  const properties = onwardProperties(stored, attempts, now);
  return { cmd: 'publish', topic, payload, qos, retain, dup: false, properties };
}
