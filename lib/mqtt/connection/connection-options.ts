import type { ConnectionOptions as NodeTlsOptions } from 'node:tls';
import type { Duration } from '../../core/duration.js';

/** As Node's `tls.connect` takes them. Over `wss://`, all but the first six go under `wsOptions`. */
export type TlsOptions = Pick<
  NodeTlsOptions,
  | 'ca'
  | 'cert'
  | 'key'
  | 'pfx'
  | 'passphrase'
  | 'rejectUnauthorized'
  | 'servername'
  | 'ALPNProtocols'
  | 'checkServerIdentity'
  | 'ciphers'
  | 'crl'
  | 'minVersion'
  | 'maxVersion'
  | 'secureContext'
>;

/** What the broker publishes when the consuming connection ends without a goodbye. */
export interface Will {
  topic: string;
  payload: Buffer | string;
  qos?: 0 | 1 | 2;
  retain?: boolean;
  properties?: {
    /** In seconds. */
    willDelayInterval?: number;
    /** In seconds. */
    messageExpiryInterval?: number;
    payloadFormatIndicator?: boolean;
    contentType?: string;
    responseTopic?: string;
    correlationData?: Buffer;
    userProperties?: Record<string, string | string[]>;
  };
}

/** MQTT 5's properties of a CONNECT. */
export interface ConnectProperties {
  /** How long the broker keeps the session of a consumer that is away, in seconds. Default 7 days. */
  sessionExpiryInterval?: number;
  /** Unacknowledged messages that the broker may send. Default 65,535. */
  receiveMaximum?: number;
  requestResponseInformation?: boolean;
  requestProblemInformation?: boolean;
  userProperties?: Record<string, string | string[]>;
  authenticationMethod?: string;
  authenticationData?: Buffer;
}

/** The options that mean what they mean in mqtt.js. */
interface PassThroughOptions extends TlsOptions {
  /** Names the consumer's session, so it must be unique, and the same after a restart. */
  clientId?: string;
  username?: string;
  password?: Buffer | string;
  /** 4 is MQTT 3.1.1. Default 5. */
  protocolVersion?: 4 | 5;
  /** In seconds; 0 for none. Default 60. */
  keepalive?: number;
  will?: Will;
  properties?: ConnectProperties;
  /** For the `ws` package, such as `headers` or `agent`. */
  wsOptions?: object;
  /** Called at every connect, so it can sign a WebSocket URL anew. */
  transformWsUrl?(this: void, url: string, options: object, client: object): string;
  createWebsocket?(this: void, url: string, subProtocols: string[], options: object): unknown;
  socksProxy?: string;
  socksTimeout?: number;
}

export interface ConnectionOptions extends PassThroughOptions {
  /** `mqtt://`, `mqtts://`, `ws://` or `wss://`, then the host and port. */
  url: string;
  /** How long one attempt to connect may take. Default 10 s. */
  connectTimeout?: Duration;
  /** The longest wait between attempts to reconnect. The first is 100 ms, and each next one double. Default 5 s. */
  reconnectPeriod?: Duration;
}

/** What a connector is given. */
export interface ClientOptions extends PassThroughOptions {
  clean?: boolean;
  /** In milliseconds. */
  connectTimeout?: number;
}

/** Checked `ConnectionOptions`. */
export interface ConnectionSettings extends PassThroughOptions {
  url: string;
  connectTimeout?: number;
  reconnectPeriod?: number;
}
