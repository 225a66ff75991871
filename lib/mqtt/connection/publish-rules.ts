import type { BrokerFeatures, LinkError, OutboundPacket, PublishProperties } from '../link.js';
import { Reason, refusal } from './link-errors.js';
import { propertiesFault, topicFault } from './topics.js';

/** The most that MQTT's length field can say, with the five bytes before it. */
export const PROTOCOL_MAX_PACKET_SIZE = 268_435_460;

/** What a client may send of these properties, which may be a received packet's. */
export function sendableProperties(
  properties: PublishProperties | undefined,
  features: BrokerFeatures,
): PublishProperties | undefined {
  if (!properties || features.protocolVersion !== 5) return undefined;
  const { subscriptionIdentifier: _id, topicAlias: _alias, userProperties, ...sendable } = properties;
  // mqtt-packet encodes nothing, and says nothing, for a packet whose user properties are empty.
  const hasHeaders = Object.values(userProperties ?? {}).some((value) => !Array.isArray(value) || value.length > 0);
  return hasHeaders ? { ...sendable, userProperties } : sendable;
}

/** Refuses here what the broker would disconnect for, which would fail every other message on the link too. */
export function publishRefusal(packet: OutboundPacket, features: BrokerFeatures): LinkError | undefined {
  const badTopic = topicFault(packet.topic);
  if (badTopic) return refusal(`the topic is not valid: ${badTopic}`, Reason.topicInvalid);
  const badProperty = packet.properties && features.protocolVersion === 5 && propertiesFault(packet.properties);
  if (badProperty) return refusal(badProperty);
  if (packet.qos > features.maximumQoS) {
    return refusal(`the broker takes no QoS above ${features.maximumQoS}`, Reason.qosNotSupported);
  }
  if (packet.retain && !features.retainAvailable) {
    return refusal('the broker keeps no retained messages', Reason.retainNotSupported);
  }
  return undefined;
}

export function sizeRefusal(size: number, { maximumPacketSize }: BrokerFeatures): LinkError | undefined {
  if (size <= maximumPacketSize) return undefined;
  return refusal(`the packet is ${size} bytes, and the broker takes ${maximumPacketSize}`, Reason.packetTooLarge);
}

/** The bytes of a PUBLISH on the wire. */
export function publishSize({ topic, payload, qos, properties }: OutboundPacket, protocolVersion: 4 | 5): number {
  const rest =
    stringSize(topic) +
    (qos > 0 ? 2 : 0) +
    (protocolVersion === 5 ? withLength(properties ? propertiesSize(properties) : 0) : 0) +
    payload.length;
  return 1 + withLength(rest);
}

function propertiesSize(properties: PublishProperties): number {
  const { contentType, responseTopic, correlationData, userProperties = {}, subscriptionIdentifier = [] } = properties;
  let size = 0;
  if (properties.payloadFormatIndicator !== undefined) size += 2;
  if (properties.messageExpiryInterval !== undefined) size += 5;
  for (const value of [contentType, responseTopic, correlationData]) {
    if (value !== undefined) size += 1 + stringSize(value);
  }
  for (const id of [subscriptionIdentifier].flat()) size += 1 + variableIntegerSize(id);
  for (const [name, values] of Object.entries(userProperties)) {
    for (const value of Array.isArray(values) ? values : [values]) size += 1 + stringSize(name) + stringSize(value);
  }
  return size;
}

function stringSize(value: string | Buffer): number {
  return 2 + Buffer.byteLength(value);
}

function withLength(size: number): number {
  return variableIntegerSize(size) + size;
}

function variableIntegerSize(value: number): number {
  return value < 2 ** 7 ? 1 : value < 2 ** 14 ? 2 : value < 2 ** 21 ? 3 : 4;
}
