import { formatDuration } from '../core/duration.js';
import { OutcomesError } from '../core/errors.js';

/** A handler asked for a longer delay than its `maxLease`. Both figures are in milliseconds. */
export class DelayBeyondLeaseError extends OutcomesError<'DELAY_BEYOND_LEASE'> {
  constructor(
    handler: string,
    readonly delay: number,
    readonly maxLease: number,
  ) {
    super(
      'DELAY_BEYOND_LEASE',
      `retryAfter(${formatDuration(delay)}) is longer than its maxLease of ${formatDuration(maxLease)}, ` +
        'so the message comes back at once, or after maxLease if it asks again. Raise maxLease, ask for less, or set a ' +
        'retryStore, which takes any delay outside an ordering key.',
      { handler },
    );
  }
}
