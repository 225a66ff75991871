export type { Codec, CodecName, CodecOption, DecodeContext } from './core/codec.js';
export { DEAD_LETTER_HEADERS } from './core/dead-letter.js';
export { Delivery, type Headers, RETRY_COUNT_HEADER } from './core/delivery.js';
export type { ConnectionStatus } from './core/driver.js';
export type { Duration } from './core/duration.js';
export type { ErrorCode } from './core/error-codes.js';
export {
  type AnyOutcomesError,
  ConfigurationError,
  HandlerTimeoutError,
  InvalidMessageError,
  OutcomesError,
  PublishError,
} from './core/errors.js';
export type { DeadLetterEvent, ServerEvents, SettledEvent } from './core/events.js';
export type { BackoffOptions, HandlerOptions } from './core/options/handler-options.js';
export type { HandlerHealth, HealthStatus, ServerHealth } from './core/health.js';
export { connectTransports } from './nest/connect-transports.js';
export { OutcomesHealthIndicator } from './nest/health.indicator.js';
export { OutcomeInterceptor } from './nest/outcome.interceptor.js';
export { HandlerOutcome } from './core/outcome.js';
