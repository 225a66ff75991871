import type { Runtime } from '../../core/runtime.js';
import type { PubSubConnector } from '../api.js';
import { connectToGoogle } from './google-api.js';

export function connectorOf(runtime: Runtime): PubSubConnector {
  return runtime.connectors ? (runtime.connectors.pubsub as PubSubConnector) : connectToGoogle;
}
