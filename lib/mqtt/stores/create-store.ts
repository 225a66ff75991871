import type { Runtime } from '../../core/runtime.js';
import type { Endpoint } from '../connection/endpoint.js';
import { DurableStore } from './durable-store.js';
import { MemoryStore } from './memory-store.js';
import { RetainedBackend } from './retained/retained-backend.js';
import type { RetryStore } from './retry-store.js';

export type RetryStoreOption = 'retained' | 'memory' | RetryStore;

export function createStore(option: RetryStoreOption, endpoint: Endpoint, runtime: Runtime): RetryStore {
  if (option === 'memory') return new MemoryStore();
  // Under a test's stand-ins for the network, a user's store would be the one thing that leaves the process.
  if (option === 'retained' || runtime.connectors) return new DurableStore(new RetainedBackend(endpoint));
  return option;
}
