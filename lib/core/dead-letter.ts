import { safeText } from './safe-text.js';

/** The headers that a dead letter has beside the message's own. */
export const DEAD_LETTER_HEADERS = {
  reason: 'x-dead-letter-reason',
  source: 'x-dead-letter-source',
  attempts: 'x-dead-letter-attempts',
  time: 'x-dead-letter-time',
  id: 'x-dead-letter-id',
} as const;

export interface DeadLetterFacts {
  readonly reason: string;
  /** The subscription or topic that the message came from. */
  readonly source: string;
  readonly attempts: number;
  readonly time: number;
  /** The message's `delivery.id`. */
  readonly id: string;
}

export function deadLetterHeaders({ reason, source, attempts, time, id }: DeadLetterFacts): Record<string, string> {
  return {
    [DEAD_LETTER_HEADERS.reason]: safeText(reason),
    [DEAD_LETTER_HEADERS.id]: safeText(id),
    [DEAD_LETTER_HEADERS.source]: safeText(source),
    [DEAD_LETTER_HEADERS.attempts]: String(attempts),
    [DEAD_LETTER_HEADERS.time]: new Date(time).toISOString(),
  };
}
