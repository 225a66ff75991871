import { randomBytes } from 'node:crypto';
import type { MqttConnector } from '../link.js';
import type { ClientOptions } from './connection-options.js';

/** A broker, and who to be there. */
export class Endpoint {
  /** The address without credentials, path or query: fit for a log. */
  readonly description: string;

  constructor(
    readonly url: string,
    readonly options: ClientOptions,
    readonly connector: MqttConnector,
    /** The longest wait between attempts to reconnect. */
    readonly reconnectPeriod = 5000,
    /** Whether its client id was made up, so that no other client can have it. */
    readonly isSide = false,
  ) {
    const { protocol, host, pathname } = new URL(url);
    this.description = `${protocol}//${host || pathname}`;
  }

  /** The same, with these options and properties on top. */
  with(overrides: ClientOptions): Endpoint {
    const properties = { ...this.options.properties, ...overrides.properties };
    const options = { ...this.options, ...overrides, properties };
    return new Endpoint(this.url, options, this.connector, this.reconnectPeriod, this.isSide);
  }

  /**
   * A connection beside the consumer's, with no session and no will. Its id, `<clientId>-<role>-<random>`, begins with
   * the consumer's so that one access rule can cover both.
   */
  side(role: string): Endpoint {
    const options: ClientOptions = {
      ...this.options,
      clientId: `${this.options.clientId ?? 'nestjs-outcomes'}-${role}-${randomBytes(4).toString('hex')}`,
      clean: true,
      will: undefined,
      properties: { ...this.options.properties, sessionExpiryInterval: undefined, receiveMaximum: 0xffff },
    };
    return new Endpoint(this.url, options, this.connector, this.reconnectPeriod, true);
  }
}
