import { type Clock, systemClock } from './clock.js';
import type { Observer } from './dispatch/observer.js';

/** The injection token of the `Runtime`. */
export const RUNTIME = Symbol.for('nestjs-outcomes.runtime');

/** All that reaches outside the process. A test replaces it, and nothing else. */
export interface Runtime {
  readonly clock: Clock;
  readonly observer?: Observer;
  /**
   * Stand-ins for the network: an `MqttConnector` under `mqtt`, a `PubSubConnector` under `pubsub`.
   * Where they are given, a transport opens no other connection either, such as a retry store's.
   */
  readonly connectors?: { readonly mqtt: unknown; readonly pubsub: unknown };
}

export const systemRuntime: Runtime = { clock: systemClock };
