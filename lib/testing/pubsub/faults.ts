import type { ApiError } from '../../pubsub/api.js';
import { apiError, Status } from '../../pubsub/client/status.js';
import type { Call, CallName } from './model.js';

export interface FaultOptions {
  /** How many calls fail. Default 1; `Infinity` lasts until the fault is lifted. */
  readonly times?: number;
  /** Only calls on this topic or subscription. A short name matches in every project. */
  readonly resource?: string;
  /** Milliseconds for which the call hangs first. */
  readonly delay?: number;
  /** The call takes effect, and only its answer is lost. */
  readonly takesEffect?: boolean;
  /** The result for each of the call's ack ids, such as `TRANSIENT_FAILURE_UNORDERED_ACK_ID`. */
  readonly ackIdFailure?: string;
}

interface Fault extends FaultOptions {
  readonly name: CallName;
  readonly code: number;
  left: number;
}

export function isNamed(path: string, name: string | undefined): boolean {
  return name === undefined || path === name || path.endsWith(`/${name}`);
}

/** The calls that are set to fail. */
export class Faults {
  deniesAdmin = false;
  private readonly faults = new Set<Fault>();

  add(name: CallName, code: number, options: FaultOptions): () => void {
    const fault = { ...options, name, code, left: options.times ?? 1 };
    if (fault.left > 0) this.faults.add(fault);
    return () => void this.faults.delete(fault);
  }

  /** How this call fails, if it does. */
  take({ name, resource, ackIds = [] }: Call): (FaultOptions & { error: ApiError }) | undefined {
    if (this.deniesAdmin && /(Topic|Subscription)$/.test(name)) {
      return { error: apiError(Status.PERMISSION_DENIED, 'User not authorized to perform this action.') };
    }
    for (const fault of this.faults) {
      if (fault.name !== name || !isNamed(resource, fault.resource)) continue;
      if (--fault.left <= 0) this.faults.delete(fault);
      const result = fault.ackIdFailure;
      const results = result === undefined ? undefined : Object.fromEntries(ackIds.map((id) => [id, result]));
      return { ...fault, error: apiError(fault.code, `${name} was set to fail`, results) };
    }
    return undefined;
  }
}
