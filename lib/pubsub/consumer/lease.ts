import { type History, NO_HISTORY } from '../../core/message.js';
import type { PubSubRoute } from './context.js';
import type { Grant } from './flow.js';
import type { PubSubMessage } from './message.js';

/** Our claim on one message. It is all that a hold keeps, so every field here costs memory for each of them. */
export class Lease {
  /** With its body. Undefined once it is held or has ended. */
  message: PubSubMessage | undefined = undefined;
  /** Infinity while it is not being extended. */
  renewAt = Infinity;
  /** When a hold ends; or when the hold before this delivery did. */
  dueAt = Infinity;
  /** The attempts that a handler has had. */
  attempts = 0;
  history: History = NO_HISTORY;
  /** The extensions that are on their way. */
  extensions = 0;

  constructor(
    readonly id: string,
    public ackId: string,
    public grant: Grant,
    public bytes: number,
    readonly route: PubSubRoute,
    /** The ordering key, where it decides the order. */
    readonly key: string | undefined,
  ) {}
}
