import type { ClientOptions } from './connection/connection-options.js';

/** MQTT 5's properties of a PUBLISH. Spelt out here so that the test kit's types do not need mqtt.js. */
export interface PublishProperties {
  payloadFormatIndicator?: boolean;
  messageExpiryInterval?: number;
  topicAlias?: number;
  responseTopic?: string;
  correlationData?: Buffer;
  userProperties?: Record<string, string | string[]>;
  subscriptionIdentifier?: number | number[];
  contentType?: string;
}

/** A PUBLISH from the broker. */
export interface InboundPacket {
  cmd: 'publish';
  topic: string;
  /** A view of what the socket read, which it keeps in memory: copy it to hold it for long. */
  payload: Buffer;
  qos: 0 | 1 | 2;
  dup: boolean;
  retain: boolean;
  messageId?: number;
  length?: number;
  properties?: PublishProperties;
}

export interface OutboundPacket {
  readonly topic: string;
  readonly payload: Buffer;
  readonly qos: 0 | 1 | 2;
  readonly retain: boolean;
  /** May be a received packet's: what a client must not send is left out. Ignored on MQTT 3.1.1. */
  readonly properties?: PublishProperties;
}

export interface SubscribeRequest {
  /** With its `$share/<group>/` prefix, if it has one. */
  readonly filter: string;
  readonly qos: 0 | 1;
  /** MQTT 5's subscription identifier. */
  readonly id?: number;
  /** MQTT 5's retain handling: 0 at every subscribe, 1 for a new subscription only, 2 never. */
  readonly retainHandling?: 0 | 1 | 2;
}

/** What CONNACK said, with the protocol's defaults filled in. */
export interface BrokerFeatures {
  readonly protocolVersion: 4 | 5;
  readonly sessionPresent: boolean;
  readonly maximumPacketSize: number;
  readonly maximumQoS: 0 | 1 | 2;
  readonly retainAvailable: boolean;
  readonly subscriptionIdentifiersAvailable: boolean;
}

/** A refusal by the broker, or the end of the connection. */
export interface LinkError extends Error {
  /** MQTT's reason code, where the broker gave one. */
  readonly reasonCode?: number;
  /** True where the same packet would be refused again; false where the connection ended first. */
  readonly refused: boolean;
}

/** Called once: with the PUBACK's reason code (16 means no subscriber; 0 at QoS 0 and on 3.1.1), or with an error. */
export type PublishCallback = (error: LinkError | undefined, reasonCode: number) => void;

/** One network connection. It never reconnects, so nothing meant for one socket can reach the next. */
export interface MqttLink {
  readonly features: BrokerFeatures;
  /** Resolves to each request's SUBACK code; 128 and above are refusals. */
  subscribe(requests: readonly SubscribeRequest[]): Promise<number[]>;
  unsubscribe(filters: readonly string[]): Promise<void>;
  /** Keeps order, and waits its turn under the broker's Receive Maximum. `done` may be called before it returns. */
  publish(packet: OutboundPacket, done: PublishCallback): void;
  /** Writes PUBACKs, in one write. Does nothing once the link has closed. */
  acknowledge(packetIds: readonly number[]): void;
  /** Stops reading, confirmations included; what has been read still comes. The connection is kept alive meanwhile. */
  pause(): void;
  resume(): void;
  /** Disconnects in bounded time, after what has been written. `endSession` makes the broker forget the session. */
  end(options?: { endSession?: boolean }): Promise<void>;
  /** The mqtt.js client. */
  unwrap(): unknown;
}

/** Has the present link, or none while the broker is away. */
export interface LinkSource {
  readonly link: MqttLink | undefined;
}

export interface LinkListener {
  /** CONNACK has come. Called before any `message`. */
  connected(link: MqttLink): void;
  /** A QoS 1 packet stays unacknowledged until `acknowledge` names it. */
  message(packet: InboundPacket): void;
  /** The link ended, other than by `end`, after `connected`. Reason code 142 is a takeover. */
  closed(cause: LinkError): void;
}

export interface ConnectRequest {
  readonly url: string;
  readonly options: ClientOptions;
  /** Gives up on a connection that is not up yet. */
  readonly signal?: AbortSignal;
}

/** Opens a link, or rejects with a `LinkError` within `connectTimeout`. */
export type MqttConnector = (request: ConnectRequest, listener: LinkListener) => Promise<MqttLink>;
