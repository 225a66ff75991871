import { HandlerOutcome } from 'nestjs-outcomes';
import { sleep } from '../../support/wait.js';

/** A transport that is broken on purpose: it acknowledges on arrival, and keeps the work and its retries in memory. */
export function ackFirst(handle: (attempt: number) => Promise<HandlerOutcome>): HandlerOutcome {
  const run = async (attempt: number): Promise<void> => {
    const { delay } = await handle(attempt).catch(() => HandlerOutcome.retryAfter('1s'));
    if (delay !== undefined) await sleep(delay).then(() => run(attempt + 1));
  };
  void run(1);
  return HandlerOutcome.ack();
}
