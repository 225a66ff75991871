import { type Clock, finishesWithin } from '../core/clock.js';
import { formatDuration } from '../core/duration.js';
import { describeError } from '../core/errors.js';

export const CALL_TIMEOUT = 10_000;

/** Bounds the calls to a database's client, which can queue one for ever while its server is away. */
export class CallGuard {
  /** From a call that has timed out, until any call has its answer. */
  private isSilent = false;

  constructor(
    private readonly server: string,
    private readonly clock: Clock,
  ) {}

  /** A client's own errors carry the call's arguments, and so payloads. `late` gets a reply that comes after all. */
  async bound<Reply>(call: Promise<Reply>, late?: (reply: Reply) => unknown): Promise<Reply> {
    const answer = call
      .catch((error: unknown) => Promise.reject(new Error(describeError(error))))
      .finally(() => (this.isSilent = false));
    if (await finishesWithin(this.clock, CALL_TIMEOUT, answer)) return answer;
    this.isSilent = true;
    answer.then(late).catch(() => undefined);
    throw this.silence();
  }

  /** Called before a write or a claim: each repeat would stay in the client's memory, and be carried out later. */
  refuseIfSilent(): void {
    if (this.isSilent) throw this.silence();
  }

  private silence(): Error {
    return new Error(
      `${this.server} did not answer in ${formatDuration(CALL_TIMEOUT)}: check its address, and that it is up`,
    );
  }
}
