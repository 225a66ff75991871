export type {
  DeadLetterSummary,
  DrainOptions,
  OperationsOptions,
  Selection,
  ShelvedMessage,
  WaitingSummary,
} from './model.js';
export { StoreOperations } from './store-operations.js';
