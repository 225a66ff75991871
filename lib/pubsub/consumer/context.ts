import type { Clock } from '../../core/clock.js';
import type { ErrorCode } from '../../core/error-codes.js';
import type { DriverHost, Route } from '../../core/driver.js';
import type { PubSubApi } from '../api.js';
import type { PubSubHandlerSettings } from '../options.js';
import type { Batcher } from '../publisher/batcher.js';
import type { PubSubDelivery } from '../pubsub.delivery.js';

export type PubSubRoute = Route<PubSubHandlerSettings, PubSubDelivery>;

/** What the subscriptions of one server share. */
export interface Connection {
  readonly api: PubSubApi;
  readonly host: DriverHost<PubSubDelivery>;
  readonly clock: Clock;
  readonly batcher: Batcher;
  readonly connectTimeout: number;
}

/** What the parts of one subscription's consumer share. */
export interface SubscriptionContext extends Connection {
  /** The subscription's full name. */
  readonly path: string;
  /** Those of its first handler. The others agree on what concerns the subscription. */
  readonly settings: PubSubHandlerSettings;
  /** Reports under `route`, or else under the subscription's first handler. */
  report(code: ErrorCode, text: string, cause?: unknown, route?: PubSubRoute): void;
}
