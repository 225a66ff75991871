import type { MqttRecord } from '@nestjs/microservices';
import { isUint8Array } from 'node:util/types';
import type { Headers } from '../../core/delivery.js';
import { type Duration, DURATION_FORMS, parseDuration } from '../../core/duration.js';
import { PublishError } from '../../core/errors.js';
import { propertiesFault, topicFault } from '../connection/topics.js';
import type { OutboundPacket, PublishProperties } from '../link.js';

export interface MqttPublishOptions {
  /** Default 1. At 0 nothing confirms the message, and the promise resolves once it is written. */
  qos?: 0 | 1 | 2;
  retain?: boolean;
  /** User properties. These and the options below need MQTT 5. */
  headers?: Headers;
  contentType?: string;
  correlationData?: Uint8Array | string;
  responseTopic?: string;
  /** How long the broker keeps the message for a subscriber, rounded up to seconds. */
  expiry?: Duration;
  payloadFormatIndicator?: boolean;
  /** Fails the publish where the broker says that no subscription matched. It needs QoS 1 or 2. Default false. */
  requireSubscriber?: boolean;
}

const MQTT_5_OPTIONS = [
  'headers',
  'contentType',
  'correlationData',
  'responseTopic',
  'expiry',
  'payloadFormatIndicator',
  'requireSubscriber',
];
const LONGEST_EXPIRY = 0xffff_ffff;

export function optionsOfRecord({ options }: MqttRecord<unknown>): MqttPublishOptions {
  const { qos, retain, properties = {} } = options ?? {};
  const { userProperties, messageExpiryInterval, contentType, correlationData, responseTopic } = properties;
  return {
    qos,
    retain,
    headers: userProperties,
    contentType,
    correlationData,
    responseTopic,
    payloadFormatIndicator: properties.payloadFormatIndicator,
    expiry: messageExpiryInterval === undefined ? undefined : messageExpiryInterval * 1000,
  };
}

/** The packet for a publish, or a `PublishError` for one that no broker would take whole. */
export function packetOf(
  topic: string,
  payload: Buffer,
  options: MqttPublishOptions,
  protocolVersion = 5,
): OutboundPacket {
  const refuse = (fault: string): never => {
    throw new PublishError('PUBLISH_INVALID', `Cannot publish to '${topic}': ${fault}.`);
  };
  const { qos = 1, retain = false } = options;
  const badTopic = topicFault(topic);
  if (badTopic) refuse(`the topic is not valid: ${badTopic}`);
  if (qos !== 0 && qos !== 1 && qos !== 2) refuse('qos must be 0, 1 or 2');
  if (typeof retain !== 'boolean') refuse('retain must be true or false');
  if (options.requireSubscriber && qos === 0) refuse('requireSubscriber needs qos 1 or 2');
  let properties: PublishProperties | undefined;
  for (const key in options) {
    if (key === 'qos' || key === 'retain' || options[key as 'headers'] === undefined) continue;
    if (!MQTT_5_OPTIONS.includes(key)) refuse(`unknown option '${key}': use qos, retain, ${MQTT_5_OPTIONS.join(', ')}`);
    if (key === 'headers' && Object.keys(options.headers ?? {}).length === 0) continue;
    if (protocolVersion !== 5) refuse(`MQTT 3.1.1 cannot carry '${key}': use protocolVersion 5`);
    properties ??= propertiesOf(options, refuse);
  }
  const badProperty = properties && propertiesFault(properties);
  if (badProperty) refuse(badProperty);
  return { topic, payload, qos, retain, properties };
}

function propertiesOf(options: MqttPublishOptions, refuse: (fault: string) => never): PublishProperties {
  const { headers, contentType, correlationData, responseTopic, expiry, payloadFormatIndicator } = options;
  const properties: PublishProperties = {};
  if (headers) properties.userProperties = { ...headers } as PublishProperties['userProperties'];
  if (contentType !== undefined) properties.contentType = contentType;
  if (correlationData !== undefined) {
    if (typeof correlationData !== 'string' && !isUint8Array(correlationData))
      refuse('correlationData must be text or bytes');
    properties.correlationData = Buffer.from(correlationData);
  }
  if (responseTopic !== undefined) properties.responseTopic = responseTopic;
  if (payloadFormatIndicator !== undefined) properties.payloadFormatIndicator = payloadFormatIndicator;
  if (expiry !== undefined) {
    const milliseconds = parseDuration(expiry) ?? refuse(`expiry must be ${DURATION_FORMS}`);
    properties.messageExpiryInterval = Math.min(Math.ceil(milliseconds / 1000), LONGEST_EXPIRY);
  }
  return properties;
}
