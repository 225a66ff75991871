import { MqttRecord, type ReadPacket, type WritePacket } from '@nestjs/microservices';
import { OutcomesError, PublishError } from '../../core/errors.js';
import type { ModuleContext } from '../../nest/outcomes-app.js';
import type { Pattern } from '../../core/pattern.js';
import { type PublishDone, Publisher } from '../../nest/publisher.js';
import { Connection } from '../connection/connection.js';
import { checkMqttOptions, type MqttOptions } from '../options.js';
import { mqttTransport } from '../transport.js';
import { Outgoing } from './outgoing.js';
import { type MqttPublishOptions, optionsOfRecord, packetOf } from './publish-options.js';

/** Publishes to MQTT on a connection of its own, which it opens at the first message. */
export class MqttPublisher extends Publisher<MqttPublishOptions, void> {
  private readonly connection: Connection;
  private readonly outgoing: Outgoing;
  private readonly protocolVersion: number | undefined;
  private opening: Promise<unknown> | undefined;
  private isClosed = false;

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
    if (this.isClosed) throw new PublishError('PUBLISHER_CLOSED', 'Cannot connect: the publisher has closed.');
    const { link, problem } = this.connection;
    if (problem) throw problem;
    if (!link) await this.open();
  }

  /** Resolves when the broker has confirmed the message. `data` may be what Nest's `MqttRecordBuilder` builds. */
  override publish(topic: Pattern, data: unknown, options?: MqttPublishOptions): Promise<void>;
  /** @deprecated `ClientProxy`'s request hook, which this transport does not serve. */
  override publish(packet: ReadPacket, callback: (packet: WritePacket) => void): never;
  override publish(topic: Pattern, data: unknown, options?: MqttPublishOptions): Promise<void> {
    if (!(data instanceof MqttRecord)) return super.publish(topic, data, options);
    return super.publish(topic, data.data, { ...optionsOfRecord(data), ...options });
  }

  /** The mqtt.js client of the current connection. */
  unwrap<T>(): T {
    const { link, problem: cause } = this.connection;
    if (link) return link.unwrap() as T;
    throw new OutcomesError('NOT_CONNECTED', 'The publisher has no mqtt.js client until it has connected.', { cause });
  }

  protected transmit(topic: string, body: Buffer, options: MqttPublishOptions, done: PublishDone<void>): void {
    this.outgoing.add(packetOf(topic, body, options, this.protocolVersion), options.requireSubscriber === true, done);
    if (!this.opening) this.open().catch(() => undefined);
  }

  protected async disconnect(): Promise<void> {
    this.isClosed = true;
    this.outgoing.failAll();
    await this.connection.close();
  }

  protected hasRoomForTrace(): boolean {
    return this.protocolVersion === 5;
  }

  /** One attempt, whose failure is told; after it the connection keeps trying by itself. */
  private open(): Promise<unknown> {
    return (this.opening ??= this.connection.open().catch((error: unknown) => {
      if (!this.isClosed) this.connection.keepTrying();
      throw error;
    }));
  }
}
