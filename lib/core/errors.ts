import type { ErrorCode, ErrorDetails, PublishErrorCode } from './error-codes.js';

/** Any error of the library, as a union that its `code` narrows. */
export type AnyOutcomesError = {
  [Code in ErrorCode]: OutcomesError<Code> & (Code extends keyof ErrorDetails ? ErrorDetails[Code] : unknown);
}[ErrorCode];

/** The base of every error that the library throws or reports. Tell them apart by `code`. */
export class OutcomesError<Code extends ErrorCode = ErrorCode> extends Error {
  /** The handler that it concerns, if it concerns one. */
  readonly handler: string | undefined;

  constructor(
    readonly code: Code,
    message: string,
    details: { handler?: string; cause?: unknown } = {},
  ) {
    super(
      details.handler === undefined ? message : `Handler '${details.handler}': ${message}`,
      'cause' in details ? { cause: details.cause } : undefined,
    );
    this.name = new.target.name;
    this.handler = details.handler;
  }
}

/** Options or handlers that cannot work. Thrown before any I/O. */
export class ConfigurationError extends OutcomesError<'CONFIGURATION'> {
  constructor(message: string, handler?: string) {
    super('CONFIGURATION', message, { handler });
  }
}

/** A message that no retry can help: undecodable, too large, or with no route. Its text never quotes the payload. */
export class InvalidMessageError extends OutcomesError<'INVALID_MESSAGE'> {
  constructor(message: string, cause?: unknown) {
    super('INVALID_MESSAGE', message, { cause });
  }
}

export function isInvalidMessage(error: unknown): boolean {
  return (error as Partial<OutcomesError> | null | undefined)?.code === 'INVALID_MESSAGE';
}

export class HandlerTimeoutError extends OutcomesError<'HANDLER_TIMEOUT'> {
  constructor(message: string, handler: string) {
    super('HANDLER_TIMEOUT', message, { handler });
  }
}

/** The broker has not confirmed the message. After `PUBLISH_FAILED` it may have arrived all the same. */
export class PublishError extends OutcomesError<PublishErrorCode> {
  constructor(code: PublishErrorCode, message: string, cause?: unknown) {
    super(code, message, { cause });
  }
}

/** The text of anything thrown. */
export function describeError(error: unknown): string {
  const message = (error as { message?: unknown } | null | undefined)?.message;
  if (typeof message === 'string' && message !== '') return message;
  // A refused connection to a host with several addresses has a code and no message.
  const code = (error as { code?: unknown } | null | undefined)?.code;
  if (typeof code === 'string') return code;
  if (error instanceof Error) return error.name;
  return typeof error === 'object' && error !== null ? 'a value that is no Error was thrown' : String(error);
}

/** The kind of anything thrown, which has few values and quotes nothing. */
export function errorName(error: unknown, otherwise = 'a value that is no Error'): string {
  const name = (error as Partial<Error> | null | undefined)?.name;
  return typeof name === 'string' ? name : otherwise;
}
