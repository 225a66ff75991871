import type { IClientOptions, IConnackPacket } from 'mqtt';
import { describeError } from '../../../core/errors.js';
import { safeText } from '../../../core/safe-text.js';
import type { BrokerFeatures, LinkError } from '../../link.js';
import { disconnection, refusal } from '../link-errors.js';
import { PROTOCOL_MAX_PACKET_SIZE } from '../publish-rules.js';
import { isConnackTimeout } from './internals.js';
import type { MqttLibraries } from './libraries.js';

export interface Reply {
  readonly reasonCode?: number;
  readonly properties?: { readonly reasonString?: string };
}

const CREDENTIALS = 'check username, password and clientId';
const OLD_BROKER = 'if the broker speaks only MQTT 3.1.1, set protocolVersion: 4';
/** By CONNACK's code in MQTT 3.1.1 and in MQTT 5. */
const FIXES: Readonly<Record<number, string>> = {
  1: OLD_BROKER,
  4: CREDENTIALS,
  5: CREDENTIALS,
  132: OLD_BROKER,
  134: CREDENTIALS,
  135: CREDENTIALS,
};

export function featuresOf(
  { sessionPresent, properties = {} }: IConnackPacket,
  options: IClientOptions,
): BrokerFeatures {
  const protocolVersion = options.protocolVersion === 5 ? 5 : 4;
  return {
    protocolVersion,
    sessionPresent,
    maximumPacketSize: Math.min(properties.maximumPacketSize ?? Infinity, PROTOCOL_MAX_PACKET_SIZE),
    maximumQoS: (properties.maximumQoS ?? 2) as 0 | 1 | 2,
    retainAvailable: properties.retainAvailable ?? true,
    subscriptionIdentifiersAvailable: protocolVersion === 5 && (properties.subscriptionIdentifiersAvailable ?? true),
  };
}

export function reasonText({ mqtt }: MqttLibraries, { reasonCode = 0, properties }: Reply): string {
  const name = (mqtt.ReasonCodes as Record<number, string | undefined>)[reasonCode] || `reason code ${reasonCode}`;
  return properties?.reasonString ? `${name} (${safeText(properties.reasonString)})` : name;
}

/** `error` is undefined where the socket only closed. */
export function connectFailure(error: Error | undefined, options: IClientOptions): LinkError {
  if (!error) {
    const fix = `check the scheme and port in url${options.protocolVersion === 5 ? `; ${OLD_BROKER}` : ''}`;
    return disconnection(`it closed the connection without an answer; ${fix}`);
  }
  if (isConnackTimeout(error)) {
    return disconnection(`it gave no answer within connectTimeout (${options.connectTimeout} ms)`);
  }
  const { code } = error as { code?: unknown };
  if (typeof code !== 'number') return disconnection(describeError(error));
  return refusal(FIXES[code] ? `${error.message}; ${FIXES[code]}` : error.message, code);
}
