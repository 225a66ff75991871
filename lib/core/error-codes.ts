export type PublishErrorCode = 'PUBLISH_INVALID' | 'PUBLISH_QUEUE_FULL' | 'PUBLISH_FAILED' | 'PUBLISHER_CLOSED';

type HandlerCode = 'HANDLER_FAILED' | 'HANDLER_TIMEOUT' | 'INVALID_MESSAGE' | 'CALLBACK_FAILED';

type LifeCycleCode =
  | 'CONFIGURATION'
  | 'MISSING_LIBRARY'
  | 'INCOMPATIBLE_LIBRARY'
  | 'UNSUPPORTED'
  | 'NOT_BOOTSTRAPPED'
  | 'NOT_LISTENING'
  | 'SERVER_CLOSED'
  | 'SHUTDOWN_FAILED'
  | 'SHUTDOWN_INCOMPLETE'
  | 'SHUTDOWN_TIMEOUT';

type ConnectionCode =
  | 'CONNECTION_FAILED'
  | 'CONNECTION_LOST'
  | 'NOT_CONNECTED'
  | 'CLIENT_ID_TAKEN'
  | 'SESSION_LOST'
  | 'SESSION_NOT_ENDED'
  | 'STREAM_FAILED'
  | 'STREAM_SILENT';

type IntakeCode =
  | 'SUBSCRIPTION_REFUSED'
  | 'STALE_SUBSCRIPTION'
  | 'QOS_DOWNGRADED'
  | 'INTAKE_PAUSED'
  | 'SATURATED'
  | 'EXTENSION_FAILED'
  | 'LEASE_EXPIRED'
  | 'LEASE_LOST'
  | 'ORDER_SKIPPED';

type SettlementCode =
  | 'SETTLEMENT_FAILED'
  | 'DELAY_BEYOND_LEASE'
  | 'DELAY_CUT_SHORT'
  | 'TOO_MANY_RETRIES'
  | 'COPY_FAILED'
  | 'DEAD_LETTER_DIVERTED'
  | 'DEAD_LETTER_FAILED'
  | 'NO_DEAD_LETTER_TOPIC';

type StoreCode =
  | 'STORE_FAILED'
  | 'STORE_LOST'
  | 'CRASH_LOOP'
  | 'RECORD_STRANDED'
  | 'RECORD_SHELVED'
  | 'RECORD_UNREADABLE'
  | 'LETTER_DISCARDED'
  | 'RETRIES_LOST';

type OperationCode = 'NOT_FOUND' | 'NOT_CONFIRMED' | 'REPLAY_FAILED' | 'DRAIN_FAILED';

export type ErrorCode =
  | PublishErrorCode
  | HandlerCode
  | LifeCycleCode
  | ConnectionCode
  | IntakeCode
  | SettlementCode
  | StoreCode
  | OperationCode;

/** The fields that errors of some codes have beside the usual ones. */
export interface ErrorDetails {
  /** Both in milliseconds. */
  DELAY_BEYOND_LEASE: { readonly delay: number; readonly maxLease: number };
}
