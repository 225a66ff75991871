import { ClockScope, systemClock } from '../../core/clock.js';
import { describeError } from '../../core/errors.js';
import type { ApiError, PullStream, StreamListener, StreamRequest, StreamResponse } from '../api.js';
import type { GrpcCall, PullChannel } from './internals.js';
import { apiError, Status } from './status.js';

export interface StreamSource extends PullChannel {
  /** Fetches the subscription. It stands in for the answer to a ping, which Google's emulator never gives. */
  readonly lookUp?: () => Promise<unknown>;
}

const EMULATOR_ANSWER_TIME = 100;
/** A stream that a connected service has not refused in this time counts as accepted. */
const REFUSAL_TIME = 2000;
/** Makes the service answer an empty request with an empty response. */
const PROTOCOL_VERSION = 1;

/** Any error of Google's client as an `ApiError`. */
export function toApiError(error: unknown): ApiError {
  const { code, details, errorInfoMetadata, reason } = Object(error) as {
    code?: unknown;
    details?: unknown;
    errorInfoMetadata?: Record<string, string>;
    reason?: string;
  };
  return apiError(
    typeof code === 'number' ? code : Status.UNKNOWN,
    typeof details === 'string' && details !== '' ? details : describeError(error),
    // Other errors, such as a refused permission, have metadata too, which names no ack ids.
    reason === 'EXACTLY_ONCE_ACKID_FAILURE' || namesAckIds(errorInfoMetadata) ? errorInfoMetadata : undefined,
  );
}

function namesAckIds(metadata: Record<string, string> = {}): boolean {
  return Object.values(metadata).some((result) => /^(TRANSIENT|PERMANENT)_/.test(result));
}

/** One StreamingPull call. */
export class GoogleStream implements PullStream {
  private readonly clock = new ClockScope(systemClock);
  private call: GrpcCall | undefined;
  private source: StreamSource | undefined;
  private isOpen = false;
  private isOver = false;
  private answersPings = false;

  constructor(
    private readonly listener: StreamListener,
    private readonly onOver: () => void,
  ) {}

  start(source: StreamSource, request: StreamRequest): void {
    if (this.isOver) return;
    this.source = source;
    const call = (this.call = source.open());
    call.on('data', (response: StreamResponse) => {
      this.answersPings ||= response.receivedMessages.length === 0;
      this.receive(response);
    });
    call.on('error', (error) => this.fail(error));
    // A failed call emits 'error' first.
    call.on('end', () => this.fail({ code: Status.OK, details: 'the service ended the stream' }));
    call.write({ ...request, protocolVersion: PROTOCOL_VERSION });
    // The protocol has no greeting, so an idle subscription is asked for an answer.
    this.ping();
    this.acceptUnlessRefused(source);
  }

  fail(error: unknown): void {
    if (this.isOver) return;
    this.cancel();
    this.listener.ended(toApiError(error));
  }

  ping(): void {
    if (this.isOver) return;
    this.call?.write({});
    const lookUp = this.source?.lookUp;
    if (!lookUp || this.answersPings) return;
    this.clock.after(EMULATOR_ANSWER_TIME, () => {
      if (this.answersPings) return;
      lookUp().then(
        () => this.receive({ receivedMessages: [] }),
        (error: unknown) => this.fail(error),
      );
    });
  }

  cancel(): void {
    if (this.isOver) return;
    this.isOver = true;
    this.clock.end();
    this.call?.cancel();
    this.onOver();
  }

  private receive(response: StreamResponse): void {
    this.accept();
    if (!this.isOver) this.listener.data(response);
  }

  private accept(): void {
    if (this.isOpen || this.isOver) return;
    this.isOpen = true;
    this.listener.opened();
  }

  /** The API does not promise an answer to a ping, so start-up must not depend on one. */
  private acceptUnlessRefused(source: StreamSource): void {
    const wasConnected = source.isConnected();
    this.clock.after(REFUSAL_TIME, () => {
      if (wasConnected && source.isConnected()) this.accept();
      else if (!this.isOpen) this.acceptUnlessRefused(source);
    });
  }
}
