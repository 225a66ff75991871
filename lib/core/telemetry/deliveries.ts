import type { Clock } from '../clock.js';
import type { Delivery } from '../delivery.js';
import type { ServerHealth } from '../health.js';
import type { Observer } from '../dispatch/observer.js';
import type { Transport } from '../transport.js';
import { telemetryApi } from './api.js';
import { DeliveryMetrics } from './metrics.js';
import { ProcessSpans } from './process-spans.js';

/** The observers that trace and measure a server's deliveries: none without an SDK. */
export function telemetryObservers<D extends Delivery>(
  transport: Pick<Transport<never, D>, 'system' | 'spanAttributes'>,
  clock: Clock,
  health: () => ServerHealth,
): Observer[] {
  const api = telemetryApi();
  return api ? [new ProcessSpans(api, transport), new DeliveryMetrics(api, transport.system, clock, health)] : [];
}
