import type { MessageHandler } from '@nestjs/microservices';
import type { Clock } from '../core/clock.js';
import type { Invoke } from '../core/dispatch/run.js';
import { verdictOfError } from '../core/dispatch/verdict.js';
import { PASSAGE, type Passage } from './pipeline-probes.js';

const REFUSED = verdictOfError(
  new Error('a guard or a request-scoped provider refused the message, and an exception filter hid why'),
);

/**
 * Calls a handler through Nest's pipeline. `shortcut` is given for a handler that has our guards. It is asked once,
 * when a message has shown what the pipeline was built from, for a direct call to use from then on.
 */
export function pipelineInvoke(callback: MessageHandler, clock: Clock, shortcut?: () => Invoke | undefined): Invoke {
  let direct: Invoke | undefined;
  let asked = false;
  const sawAppConfig = (): void => {
    // Not in this turn, where a direct call would overtake the messages that are still on their way through Nest.
    if (!asked) clock.linger(0, () => (direct = shortcut?.()));
    asked = true;
  };
  return (run) => {
    if (direct) return direct(run);
    const { delivery } = run.message;
    if (shortcut) run.recorded = REFUSED;
    const passage: Passage = { run, sawAppConfig };
    Object.defineProperty(delivery, PASSAGE, { value: passage, configurable: true });
    return callback(run.payload, delivery);
  };
}
