import type { InboundPacket, OutboundPacket, PublishProperties } from '../../mqtt/link.js';

/** A message that the broker has accepted. */
export interface BrokerMessage extends OutboundPacket {
  /** Undefined for one that a test published directly. */
  readonly clientId: string | undefined;
  readonly expiresAt: number;
}

/** A message on its way to one session. */
export interface Outgoing {
  readonly message: BrokerMessage;
  readonly qos: 0 | 1;
  readonly retain: boolean;
  readonly subscriptionIds: readonly number[];
}

export function accept(packet: OutboundPacket, clientId: string | undefined, now: number): BrokerMessage {
  const { topic, payload, qos, retain, properties } = packet;
  return {
    topic,
    payload: Buffer.from(payload),
    qos,
    retain,
    properties: properties && asParsed(properties),
    clientId,
    expiresAt: now + (properties?.messageExpiryInterval ?? Infinity) * 1000,
  };
}

/** What a client reads off the wire. It shares nothing with the broker's message. */
export function packetOf(
  { message, qos, retain, subscriptionIds }: Outgoing,
  sending: { messageId?: number; dup: boolean; protocolVersion: 4 | 5; now: number },
): InboundPacket {
  const { topic, payload, expiresAt } = message;
  const packet: InboundPacket = { cmd: 'publish', topic, payload: Buffer.from(payload), qos, retain, dup: sending.dup };
  if (qos > 0) packet.messageId = sending.messageId;
  if (sending.protocolVersion !== 5) return packet;
  const properties = asParsed({
    ...message.properties,
    messageExpiryInterval: expiresAt === Infinity ? undefined : Math.ceil((expiresAt - sending.now) / 1000),
    subscriptionIdentifier: subscriptionIds.length > 1 ? [...subscriptionIds] : subscriptionIds[0],
  });
  if (properties) packet.properties = properties;
  return packet;
}

/** A copy in the shape that mqtt-packet gives: nothing undefined or empty, and a list only for a repeated name. */
function asParsed({ userProperties, correlationData, ...rest }: PublishProperties): PublishProperties | undefined {
  const properties: PublishProperties = Object.fromEntries(
    Object.entries(rest).filter(([, value]) => value !== undefined),
  );
  if (correlationData) properties.correlationData = Buffer.from(correlationData);
  for (const [name, value] of Object.entries(userProperties ?? {})) {
    const values = [value].flat();
    if (values.length === 0) continue;
    properties.userProperties ??= Object.create(null) as Record<string, string>;
    properties.userProperties[name] = values.length === 1 ? values[0] : values;
  }
  return Object.keys(properties).length > 0 ? properties : undefined;
}
