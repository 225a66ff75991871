import type { Clock } from '../../core/clock.js';
import { retryDelay } from '../../core/retry-delay.js';
import type { LinkError } from '../link.js';
import type { Endpoint } from './endpoint.js';
import { Reason } from './link-errors.js';

/** A link that lasted this long starts the backoff afresh. */
const WORKING_AFTER = 1000;
const TAKEOVER_DELAYS = { first: 2000, longest: 30_000 };
/** A rival that backs off as we do is back within this time. */
const RIVAL_GONE_AFTER = 2 * TAKEOVER_DELAYS.longest;
const SUSPICIOUS_LIFE = 10_000;
const SUSPICIOUS_CLOSES = 3;

export interface Reconnect {
  readonly delay: number;
  readonly takeover?: 'certain' | 'likely';
}

/**
 * When to connect again. MQTT 3.1.1 brokers, and some others, announce a takeover only by closing the socket, so one
 * is inferred from a broker that keeps accepting the connection and closing it soon after.
 */
export class ReconnectPolicy {
  private failures = 0;
  private silentCloses = 0;
  private takeovers = 0;

  constructor(
    private readonly endpoint: Pick<Endpoint, 'reconnectPeriod' | 'isSide'>,
    private readonly clock: Clock,
  ) {}

  afterFailedAttempt(): Reconnect {
    this.silentCloses = 0;
    return this.backOff();
  }

  afterClose({ reasonCode }: LinkError, lifetime: number): Reconnect {
    if (lifetime >= WORKING_AFTER) this.failures = 0;
    if (lifetime >= RIVAL_GONE_AFTER) this.takeovers = 0;
    const isSuspicious =
      reasonCode === undefined && !this.endpoint.isSide && (lifetime < SUSPICIOUS_LIFE || this.takeovers > 0);
    this.silentCloses = isSuspicious ? this.silentCloses + 1 : 0;
    if (reasonCode !== Reason.takenOver && this.silentCloses < SUSPICIOUS_CLOSES) return this.backOff();
    return {
      delay: retryDelay(this.clock, this.takeovers++, TAKEOVER_DELAYS),
      takeover: reasonCode === Reason.takenOver ? 'certain' : 'likely',
    };
  }

  private backOff(): Reconnect {
    return { delay: retryDelay(this.clock, this.failures++, { longest: this.endpoint.reconnectPeriod }) };
  }
}
