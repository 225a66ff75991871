import type { Transport as NestTransport } from '@nestjs/microservices';
import type { Codec } from './codec.js';
import type { Delivery } from './delivery.js';
import type { HandlerSettings } from './options/handler-options.js';

/** What the core knows of a transport before it connects. */
export interface Transport<Settings extends HandlerSettings = HandlerSettings, D extends Delivery = Delivery> {
  /** Nest's transport id, from `transportId`. */
  readonly id: symbol;
  /** As in `MqttServer` and `MqttModule`. */
  readonly label: string;
  /** Nest's own transport for this broker, if it has one. */
  readonly replaces?: NestTransport;
  /** OpenTelemetry's `messaging.system`. */
  readonly system: string;
  /** Whether topics often hold an id, such as a device's, which rules them out as the names of spans. */
  readonly hasManyTopics: boolean;
  /** The options that a server passes on to its handlers as defaults. */
  readonly handlerKeys: readonly string[];
  /** Checks one handler's merged options, less `name` and `connection`. */
  handlerSettings(
    options: Readonly<Record<string, unknown>>,
    handler: { name: string; pattern: string },
    serverOptions: object,
  ): Settings;
  /** The span attributes that only this broker knows, under OpenTelemetry's messaging conventions. */
  spanAttributes(delivery: D): Record<string, string | number | undefined>;
}

/** What the core reads of a module's checked options. */
export interface ModuleSettings {
  readonly handlers: Readonly<Record<string, Readonly<Record<string, unknown>>>>;
  readonly shutdownTimeout: number;
  readonly publishTimeout: number;
  readonly maxQueuedPublishes: number;
  readonly maxQueuedPublishBytes: number;
  readonly codec: Partial<Codec>;
}

const ID_PREFIX = 'nestjs-outcomes.transport.';

export function transportId(label: string): symbol {
  return Symbol.for(ID_PREFIX + label);
}

/** The `label` of the transport that has this id, if it is one of ours. */
export function transportLabel(id: unknown): string | undefined {
  const key = typeof id === 'symbol' ? Symbol.keyFor(id) : undefined;
  return key?.startsWith(ID_PREFIX) ? key.slice(ID_PREFIX.length) : undefined;
}
