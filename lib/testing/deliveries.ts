import { randomUUID } from 'node:crypto';
import { CODECS, encodeBody } from '../core/codec.js';
import type { Delivery, Headers } from '../core/delivery.js';
import { MqttDelivery } from '../mqtt/delivery.js';
import type { InboundPacket, PublishProperties } from '../mqtt/link.js';
import type { PubSubDelivery } from '../pubsub/pubsub.delivery.js';

export interface DeliveryFields {
  /** Default: a new one. */
  id?: string;
  /** Default 1. */
  attempt?: number;
  headers?: Headers;
  /** Text and bytes as they are, anything else as JSON. Default: empty. */
  body?: unknown;
  /** Default: one that never aborts. */
  signal?: AbortSignal;
}

export interface PubSubDeliveryFields extends DeliveryFields {
  headers?: Record<string, string>;
  subscription?: string;
  orderingKey?: string;
  publishTime?: Date;
}

export interface MqttDeliveryFields extends DeliveryFields {
  topic?: string;
  /** The handler's filter, from which `params` come. Default: the topic. */
  filter?: string;
  qos?: 0 | 1;
  retained?: boolean;
  firstReceivedAt?: Date;
  expiresAt?: Date;
}

/** A `Delivery`, for a unit test that calls a handler itself. */
export function buildDelivery(fields: DeliveryFields = {}): Delivery {
  const { id = randomUUID(), attempt = 1, headers = {}, body, signal = new AbortController().signal } = fields;
  return { id, attempt, headers, body: encodeBody(CODECS.json, body, ''), signal };
}

export function buildPubSubDelivery(fields: PubSubDeliveryFields = {}): PubSubDelivery {
  const { headers = {}, subscription = 'subscription', orderingKey, publishTime = new Date() } = fields;
  return Object.assign(buildDelivery(fields), { headers, subscription, orderingKey, publishTime });
}

export function buildMqttDelivery(fields: MqttDeliveryFields = {}): MqttDelivery {
  const { id, attempt, headers, body: payload, signal } = buildDelivery(fields);
  const { topic = 'topic', filter = topic, qos = 1, retained: retain = false, firstReceivedAt = new Date() } = fields;
  const properties = { userProperties: headers as PublishProperties['userProperties'] };
  const packet: InboundPacket = { cmd: 'publish', topic, payload, qos, retain, dup: false, properties };
  const times = { firstReceivedAt: firstReceivedAt.getTime(), expiresAt: fields.expiresAt?.getTime() };
  return new MqttDelivery({ packet, filter, id, attempt, signal, ...times });
}
