import { type Clock, systemClock } from './clock.js';
import type { Observer } from './dispatch/observer.js';

/** The injection token of the `Runtime`. */
export const RUNTIME = Symbol.for('nestjs-outcomes.runtime');

/** All that reaches outside the process. A test replaces it, and nothing else. */
export interface Runtime {
  readonly clock: Clock;
  readonly observer?: Observer;
  /**
   * Stand-ins for the network: an `MqttConnector` under `mqtt`, a `PubSubConnector` under `pubsub`, and a
   * `StoreConnector` under `store`.
   */
  readonly connectors?: { readonly mqtt: unknown; readonly pubsub: unknown; readonly store?: unknown };
}

export const systemRuntime: Runtime = { clock: systemClock };
