import type { ConnectionStatus } from './driver.js';

export type HealthStatus = 'up' | 'degraded' | 'down';

export interface HandlerHealth {
  readonly status: HealthStatus;
  readonly connection: ConnectionStatus;
  readonly running: number;
  readonly queued: number;
  /** Retries that wait for their time. */
  readonly waiting: number;
  /** Outcomes that the retry store has yet to confirm. */
  readonly storing: number;
  readonly lastDelivery: Date | undefined;
  readonly lastError: { readonly at: Date; readonly message: string } | undefined;
  /** What is wrong now. */
  readonly problems: readonly string[];
}

export interface ServerHealth {
  /** Down where the server is not listening or no handler can work; degraded where any is impaired. */
  readonly status: HealthStatus;
  readonly handlers: Readonly<Record<string, HandlerHealth>>;
}

export function handlerStatus(connection: ConnectionStatus, problems: readonly string[]): HealthStatus {
  if (connection === 'disconnected') return 'down';
  return connection === 'connected' && problems.length === 0 ? 'up' : 'degraded';
}

export function serverStatus(handlers: readonly HandlerHealth[]): HealthStatus {
  if (handlers.every(({ status }) => status === 'up')) return 'up';
  return handlers.every(({ status }) => status === 'down') ? 'down' : 'degraded';
}
