import { ConfigurationError } from '../core/errors.js';
import { Operations } from '../store/operations.js';
import { readSharedStore, type SharedRetryStore } from '../store/options.js';
import { NEW_STORE } from '../store/token.js';
import { storePrefixOf } from './client/names.js';

export interface OperationsOptions {
  /** Its short name; or its full one, where it is in another project than the service. */
  subscription: string;
  retryStore: SharedRetryStore;
  /** Told of each record that is left out because it cannot be read. */
  onWarning?: (warning: Error) => void;
}

/** The operations on a subscription's retry store. */
export class StoreOperations extends Operations {
  /** Rejects with `NOT_FOUND` for a subscription that has never used the store. */
  static async open({ subscription, retryStore, onWarning }: OperationsOptions): Promise<StoreOperations> {
    if (!subscription || !readSharedStore(retryStore))
      throw new ConfigurationError("Give 'subscription' and 'retryStore'.");
    const hint = "Check the subscription's name, which is the short one unless it is in another project.";
    return new StoreOperations(retryStore[NEW_STORE](), storePrefixOf(subscription)).connect(hint, onWarning);
  }
}
