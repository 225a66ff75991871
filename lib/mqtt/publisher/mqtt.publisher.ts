import { MqttRecord, type ReadPacket } from '@nestjs/microservices';
import { OutcomesError } from '../../core/errors.js';
import type { ModuleContext } from '../../core/nest/outcomes-app.js';
import type { Pattern } from '../../core/pattern.js';
import { type PublishDone, Publisher } from '../../core/publisher.js';
import { Connection } from '../connection/connection.js';
import { checkMqttOptions, type MqttOptions } from '../options.js';
import { mqttTransport } from '../transport.js';
import { Outgoing } from './outgoing.js';
import { type MqttPublishOptions, packetOf } from './publish-options.js';

/** Publishes to MQTT on a connection of its own, which it opens at the first message. */
export class MqttPublisher extends Publisher<MqttPublishOptions, void> {
  private readonly connection: Connection;
  private readonly outgoing: Outgoing;
  private readonly protocolVersion: number | undefined;
  private opening: Promise<unknown> | undefined;

  constructor(options: MqttOptions, context?: ModuleContext) {
    const settings = checkMqttOptions(options, context?.app.runtime);
    super(mqttTransport, settings, context);
    this.protocolVersion = settings.endpoint.options.protocolVersion;
    this.outgoing = new Outgoing(this.clock, settings.publishTimeout, () => this.connection.problem);
    this.connection = new Connection(settings.endpoint.side('publisher'), this.clock, {
      connected: (link) => this.outgoing.setLink(link),
      closed: () => this.outgoing.setLink(undefined),
      problem: (error) => this.reporter.report(error),
      status: (status) => this._status$.next(status),
    });
  }

  /** Connects now, and rejects if the broker is away. Publishing does not need it. */
  async connect(): Promise<void> {
    await this.open();
  }

  /** The mqtt.js client of the current connection. */
  unwrap<T>(): T {
    const { link, problem: cause } = this.connection;
    if (link) return link.unwrap() as T;
    throw new OutcomesError('NOT_CONNECTED', 'The publisher has no mqtt.js client until it has connected.', { cause });
  }

  protected transmit(topic: string, body: Buffer, options: MqttPublishOptions, done: PublishDone<void>): void {
    this.outgoing.add(packetOf(topic, body, options, this.protocolVersion), done);
    if (!this.opening) this.open().catch(() => undefined);
  }

  protected async disconnect(): Promise<void> {
    this.outgoing.failAll();
    await this.connection.close();
  }

  protected hasRoomForTrace(): boolean {
    return this.protocolVersion === 5;
  }

  /** `emit` takes what Nest's `MqttRecordBuilder` builds. */
  protected override dispatchEvent<Result>(packet: ReadPacket<unknown>): Promise<Result> {
    const { data } = packet;
    if (!(data instanceof MqttRecord)) return super.dispatchEvent(packet);
    const { qos, retain, properties = {} } = data.options ?? {};
    const { userProperties, messageExpiryInterval, contentType, correlationData, responseTopic } = properties;
    return this.publish(packet.pattern as Pattern, data.data, {
      qos,
      retain,
      headers: userProperties,
      contentType,
      correlationData,
      responseTopic,
      payloadFormatIndicator: properties.payloadFormatIndicator,
      expiry: messageExpiryInterval === undefined ? undefined : messageExpiryInterval * 1000,
    }) as Promise<Result>;
  }

  /** One attempt, whose failure is told; after it the connection keeps trying by itself. */
  private open(): Promise<unknown> {
    const { connection } = this;
    if (this.opening && connection.status !== 'connecting' && !connection.link)
      return Promise.reject(connection.problem);
    if (connection.link) return Promise.resolve();
    return (this.opening ??= connection.open().catch((error: unknown) => {
      connection.keepTrying();
      throw error;
    }));
  }
}
