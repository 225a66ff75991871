import { ConfigurationError } from '../core/errors.js';
import { servicePrefix } from '../store/names.js';
import type { Endpoint } from './connection/endpoint.js';
import type { MqttSettings } from './settings.js';

const SESSION_EXPIRY_SECONDS = 7 * 24 * 3600;
/** What the broker does not send waits in its queue, which drops silently when full. Bytes bound our memory instead. */
const LARGEST_WINDOW = 65_535;

/** Who a consumer is, to the broker and to the retry store. */
export interface Identity {
  readonly clientId: string;
  readonly endpoint: Endpoint;
  readonly window: number;
  readonly storePrefix: string;
  /** Where its records are from before it had a group. */
  readonly formerPrefix: string | undefined;
}

export function identityOf({ clientId, endpoint, group, session, storePrefix, retryStore }: MqttSettings): Identity {
  if (clientId === undefined) {
    throw new ConfigurationError(
      "MqttServer: option 'clientId' is missing: give an id that is this replica's alone, and the same after a " +
        'restart, so that the broker keeps its messages meanwhile.',
    );
  }
  if (session === 'ephemeral' && !group && storePrefix === undefined && retryStore !== 'memory') {
    throw new ConfigurationError(
      "MqttServer: option 'session' is 'ephemeral', so retries kept under its clientId would never be found again: " +
        "give a 'group' or a 'storePrefix' that the replicas share.",
    );
  }
  const { sessionExpiryInterval = SESSION_EXPIRY_SECONDS, receiveMaximum = LARGEST_WINDOW } =
    endpoint.options.properties ?? {};
  const mayHaveGainedGroup = !!group && group !== clientId && storePrefix === undefined && session === 'persistent';
  return {
    clientId,
    endpoint: endpoint.with({ clean: false, properties: { sessionExpiryInterval, receiveMaximum } }),
    window: receiveMaximum,
    storePrefix: storePrefix ?? servicePrefix(group || clientId),
    formerPrefix: mayHaveGainedGroup ? servicePrefix(clientId) : undefined,
  };
}
