import type { Route } from '../driver.js';
import type { DeadLetterEvent } from '../events.js';
import type { Settlement } from '../message.js';
import type { Verdict } from '../policy.js';
import type { Run } from './run.js';

/** Watches deliveries, as telemetry and the test kit do. It must not throw. */
export interface Observer {
  /** Gets the runs of one invocation. Calls `next` once, which starts the handler. */
  around(route: Route, runs: readonly Run[], next: () => void): void;
  /** Called before the driver gets the settlement. */
  settling(route: Route, run: Run, verdict: Verdict, settlement: Settlement): void;
  deadLettered?(letter: DeadLetterEvent): void;
  /** The server has closed. A run that has not settled never will. */
  closed?(): void;
}
