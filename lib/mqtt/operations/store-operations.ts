import { ConfigurationError } from '../../core/errors.js';
import { servicePrefix } from '../../store/names.js';
import { Operations } from '../../store/operations.js';
import type { SharedRetryStore } from '../../store/options.js';
import type { RetryRecord } from '../../store/record.js';
import { NEW_STORE } from '../../store/token.js';
import type { ConnectionOptions } from '../connection/connection-options.js';
import type { Endpoint } from '../connection/endpoint.js';
import { checkMqttOptions } from '../options.js';
import { RetainedStore } from '../retained-store/retained-store.js';
import { Drain, type DrainOptions } from './drain.js';

/** How to reach a service's retry store. With a `retryStore`, only `drain` needs the `url`. */
export interface OperationsOptions extends Partial<ConnectionOptions> {
  /** The service's `group`, or else its `clientId`. */
  service?: string;
  /** In place of `service`, for one that sets its own. */
  storePrefix?: string;
  /** Default: the retained store at `url`. */
  retryStore?: SharedRetryStore;
  /** Told of each record that is left out because it cannot be read. */
  onWarning?: (warning: Error) => void;
}

/** The operations on an MQTT service's retry store. */
export class StoreOperations extends Operations {
  /** Rejects with `NOT_FOUND` for a service that has never used the store. */
  static async open(options: OperationsOptions): Promise<StoreOperations> {
    const { service, storePrefix, retryStore, onWarning, ...connection } = options;
    const prefix = storePrefix ?? (service && servicePrefix(service));
    if (!prefix) throw new ConfigurationError("Give 'service', which is the group or client id, or 'storePrefix'.");
    const endpoint = (): Endpoint => checkMqttOptions(connection as { url: string }).endpoint;
    const hint = "Check the service's name, which is its group or else its client id, and which store it has.";
    return new StoreOperations(prefix, service, endpoint, retryStore).connect(hint, onWarning);
  }

  private constructor(
    prefix: string,
    private readonly group: string | undefined,
    private readonly endpoint: () => Endpoint,
    retryStore: SharedRetryStore | undefined,
  ) {
    super(retryStore?.[NEW_STORE]() ?? new RetainedStore(endpoint()), prefix);
  }

  /** Hands what a retired client id's session holds to the running service, and ends it. Resolves to how many. */
  async drain(clientId: string, options: DrainOptions = {}): Promise<number> {
    const { clock, prefix, group } = this;
    if (!group) throw new ConfigurationError('A drain needs the service too, to leave its shared subscriptions.');
    const put = (records: readonly RetryRecord[]): Promise<void> => this.write({ put: records });
    const drain = new Drain(this.endpoint().with({ clientId }), { put, clock, prefix, group }, options);
    return drain.run().finally(() => this.handOver());
  }
}
