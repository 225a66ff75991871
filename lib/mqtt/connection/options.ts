import { z } from 'zod';
import { ConfigurationError } from '../../core/errors.js';
import {
  countOption,
  flagOption,
  functionOption,
  numberOption,
  option,
  positiveDurationOption,
  textOption,
} from '../../core/options/schemas.js';
import { type Runtime, systemRuntime } from '../../core/runtime.js';
import type { MqttConnector } from '../link.js';
import type { ClientOptions, ConnectionSettings, TlsOptions } from './connection-options.js';
import { Endpoint } from './endpoint.js';
import { connectWithMqttJs } from './mqtt-js-link.js';
import { headersFault, textFault, topicFault } from './topics.js';

export type { ConnectionOptions, ConnectionSettings } from './connection-options.js';
export type { Endpoint } from './endpoint.js';

const SCHEME = /^(mqtts?|wss?|tcp|tls|ssl):\/\/[^/]|^(mqtt|ws)\+unix:\/\//i;
const PLAIN_SCHEME = /^(mqtt|tcp|ws):/i;
const MAX_SECONDS = 0xffff_ffff;

const urlOption = option('a URL such as mqtt://host:1883, or mqtts://, ws:// or wss://', (value) =>
  typeof value === 'string' && SCHEME.test(value) && URL.canParse(value) ? value : undefined,
).refine(
  // mqtt.js would give that id to the publisher's and the store's connections too.
  (url) => !new URL(url).searchParams.has('clientId'),
  'move its clientId to the option of that name',
);

function checkedBy<T>(schema: z.ZodType<T>, faultOf: (value: T) => string | undefined): z.ZodType<T> {
  return schema.superRefine((value, context) => {
    const message = faultOf(value);
    if (message) context.addIssue({ code: 'custom', message });
  });
}

function objectOption<T>(): z.ZodType<T> {
  return option('an object', (value) => (typeof value === 'object' && value !== null ? (value as T) : undefined));
}

function keyMaterial<Name extends keyof TlsOptions>(): z.ZodOptional<z.ZodType<TlsOptions[Name]>> {
  return option("the file's contents as text or a Buffer, or a list of them", (value) =>
    typeof value === 'string' || value instanceof Uint8Array || Array.isArray(value)
      ? (value as TlsOptions[Name])
      : undefined,
  ).optional();
}

function refused(reason: string): z.ZodOptional<z.ZodNever> {
  return z
    .never({ error: `leave it out, as ${reason}` })
    .optional()
    .describe('refused');
}

const flag = flagOption.optional();
const bytes = option('a Buffer', (value) => (Buffer.isBuffer(value) ? value : undefined));
const textOrBytes = option('text or a Buffer', (value) =>
  typeof value === 'string' || Buffer.isBuffer(value) ? value : undefined,
);
const mqttText = checkedBy(textOption, textFault);
const topic = checkedBy(textOption, topicFault);
const userProperties = checkedBy(objectOption<Record<string, string | string[]>>(), headersFault)
  // mqtt.js writes nothing, and says nothing, for a packet whose user properties are empty.
  .transform((headers) => (Object.values(headers).flat().length > 0 ? headers : undefined))
  .optional();
const tlsVersion = z.enum(['TLSv1', 'TLSv1.1', 'TLSv1.2', 'TLSv1.3']).optional();

const willOption = z.strictObject({
  topic,
  payload: textOrBytes,
  qos: (countOption(0, 2) as z.ZodType<0 | 1 | 2>).optional(),
  retain: flag,
  properties: z
    .strictObject({
      willDelayInterval: countOption(0, MAX_SECONDS).optional(),
      messageExpiryInterval: countOption(0, MAX_SECONDS).optional(),
      payloadFormatIndicator: flag,
      contentType: mqttText.optional(),
      responseTopic: topic.optional(),
      correlationData: bytes.optional(),
      userProperties,
    })
    .optional(),
});

const propertiesOption = z.strictObject({
  sessionExpiryInterval: countOption(1, MAX_SECONDS).optional(),
  receiveMaximum: countOption(1, 0xffff).optional(),
  requestResponseInformation: flag,
  requestProblemInformation: flag,
  userProperties,
  authenticationMethod: mqttText.optional(),
  authenticationData: bytes.optional(),
  maximumPacketSize: refused(
    'the broker would discard larger messages unseen; maxPayloadBytes makes them dead letters',
  ),
  topicAliasMaximum: refused('topic aliases are not supported'),
});

const passThroughShape = {
  clientId: mqttText.optional(),
  username: z.string().optional(),
  password: textOrBytes.optional(),
  protocolVersion: (
    numberOption('5, or 4 for MQTT 3.1.1', (value) => value === 4 || value === 5) as z.ZodType<4 | 5>
  ).default(5),
  keepalive: countOption(0, 0xffff).default(60),
  connectTimeout: positiveDurationOption.default(10_000),
  will: willOption.optional(),
  properties: propertiesOption.optional(),

  ca: keyMaterial<'ca'>(),
  cert: keyMaterial<'cert'>(),
  key: keyMaterial<'key'>(),
  pfx: keyMaterial<'pfx'>(),
  crl: keyMaterial<'crl'>(),
  passphrase: z.string().optional(),
  rejectUnauthorized: flag,
  servername: textOption.optional(),
  ALPNProtocols: objectOption<TlsOptions['ALPNProtocols']>().optional(),
  checkServerIdentity: functionOption<TlsOptions['checkServerIdentity']>().optional(),
  ciphers: textOption.optional(),
  minVersion: tlsVersion,
  maxVersion: tlsVersion,
  secureContext: objectOption<TlsOptions['secureContext']>().optional(),

  wsOptions: objectOption<object>().optional(),
  transformWsUrl: functionOption<ClientOptions['transformWsUrl']>().optional(),
  createWebsocket: functionOption<ClientOptions['createWebsocket']>().optional(),
  socksProxy: textOption.optional(),
  socksTimeout: positiveDurationOption.optional(),
};

const inUrl = refused('the address goes in url');
const sessionState = refused('a message that is not confirmed is sent again by the transport');

/** The schemas of `ConnectionOptions`, and the reasons why some of mqtt.js's options are not among them. */
export const connectionShape = {
  url: urlOption,
  reconnectPeriod: positiveDurationOption.optional(),
  ...passThroughShape,

  clean: refused("a clean start discards queued messages; for a client id that never returns set session: 'ephemeral'"),
  customHandleAcks: refused("the handler's outcome decides the acknowledgement"),
  resubscribe: refused('the transport subscribes again by itself'),
  manualConnect: refused('the transport connects when the application starts'),
  incomingStore: sessionState,
  outgoingStore: sessionState,
  servers: refused("a session lives on one broker or cluster; give that one's address in url"),
  host: inUrl,
  hostname: inUrl,
  port: inUrl,
  protocol: inUrl,
};

/** Takes the connection's own settings out of a module's. */
export function endpointOf(settings: ConnectionSettings, runtime: Runtime = systemRuntime): Endpoint {
  const { url, ca, cert, key, pfx } = settings;
  // Given both a cert and a key, mqtt.js turns to TLS by itself.
  if (PLAIN_SCHEME.test(url) && (ca ?? pfx) && !(cert && key)) {
    throw new ConfigurationError(
      `Option '${ca ? 'ca' : 'pfx'}' is set, but the connection would not be encrypted: begin url with mqtts:// or wss://.`,
    );
  }
  const given = Object.entries(settings).filter(([name, value]) => name in passThroughShape && value !== undefined);
  const connector = (runtime.connectors?.mqtt as MqttConnector | undefined) ?? connectWithMqttJs;
  return new Endpoint(url, Object.fromEntries(given), connector, settings.reconnectPeriod);
}
