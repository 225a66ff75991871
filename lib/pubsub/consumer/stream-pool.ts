import { randomUUID } from 'node:crypto';
import type { Timer } from '../../core/clock.js';
import { retryDelay } from '../../core/retry-delay.js';
import type { ApiError, StreamResponse } from '../api.js';
import type { SubscriptionContext } from './context.js';
import { describeFailure, isRoutineEnd } from './failures.js';
import type { Flow, Grant } from './flow.js';
import { Stream, type StreamOwner } from './stream.js';

/** The service ends healthy streams as a routine, so this many ends in a row are mended at once and in silence. */
const ROUTINE_ENDS = 3;
/** A stream that has lasted this long, or has delivered, was healthy. */
const HEALTHY_LIFE = 5000;
/** On a server that answers no ping, silence says little: a stream is replaced only after this many. */
const PINGS_WITHOUT_ANSWERS = 60;
/** The service may count a stream as full before we do. One that is quiet for this long has nothing on its way. */
const QUIET_TIME = 1000;

export interface PoolListener {
  /** A stream has been accepted, or has failed. */
  changed(): void;
  received(grant: Grant, response: StreamResponse): void;
}

/** Keeps a subscription's streams open, whatever ends them, and within what `Flow` allows. */
export class StreamPool implements StreamOwner {
  /** Why the last stream failed, until one is accepted. */
  failure: ApiError | undefined;
  hasOpened = false;

  private readonly streams = new Set<Stream>();
  private endsInARow = 0;
  private pings: 'unknown' | 'answered' | 'ignored' = 'unknown';
  private spareClientId: string | undefined;
  private pause: Timer | undefined;
  private quietCheck: Timer | undefined;
  private isStopped = false;

  constructor(
    private readonly context: SubscriptionContext,
    private readonly flow: Flow,
    private readonly listener: PoolListener,
  ) {}

  /** Closes the streams that holds have clogged, and opens those for which there is room. */
  review(): void {
    if (this.isStopped) return;
    for (const stream of this.streams) {
      if (!this.flow.isClogged(stream.grant)) continue;
      if (stream.grant.isFull) this.close(stream);
      else this.closeIfQuiet(stream);
    }
    if (this.pause) return;
    for (let grant; (grant = this.flow.grant());) this.open(grant);
  }

  stop(): void {
    this.isStopped = true;
    this.pause?.cancel();
    this.quietCheck?.cancel();
    for (const stream of this.streams) this.close(stream);
  }

  opened(): void {
    this.hasOpened = true;
    this.failure = undefined;
    this.listener.changed();
  }

  received(stream: Stream, response: StreamResponse): void {
    if (stream.grant.isOverrun) this.close(stream);
    this.listener.received(stream.grant, response);
  }

  ended(stream: Stream, error: ApiError): void {
    const { clock } = this.context;
    const { openedAt, batches } = stream;
    this.close(stream);
    // The id carries the service's state over to the next stream, which must not inherit a count of holds.
    if (stream.grant.count === 0) this.spareClientId = stream.request.clientId;
    if (batches > 0 || clock.elapsed() - (openedAt ?? Infinity) >= HEALTHY_LIFE) this.endsInARow = 0;
    if (!this.pause) this.endsInARow++;

    const isRoutine = openedAt !== undefined && this.endsInARow <= ROUTINE_ENDS && isRoutineEnd(error);
    const resume = (): void => {
      this.pause = undefined;
      this.review();
    };
    const delay = retryDelay(clock, this.endsInARow - 1);
    this.pause ??= isRoutine ? clock.linger(0, resume) : clock.after(delay, resume);
    if (isRoutine) return;
    this.failure = error;
    if (this.hasOpened) this.context.report('STREAM_FAILED', describeFailure(this.context, error), error);
    this.listener.changed();
  }

  pingAnswered(): void {
    this.pings = 'answered';
  }

  silent(stream: Stream, pings: number): void {
    if (this.pings === 'ignored' && pings < PINGS_WITHOUT_ANSWERS) return;
    if (this.pings === 'answered') {
      this.context.report('STREAM_SILENT', `a stream of '${this.context.path}' stopped answering, and is replaced.`);
    } else this.pings = 'ignored';
    this.close(stream);
    this.review();
  }

  private open(grant: Grant): void {
    const request = {
      subscription: this.context.path,
      clientId: this.spareClientId ?? randomUUID(),
      streamAckDeadlineSeconds: this.context.settings.ackExtension / 1000,
      maxOutstandingMessages: grant.maxMessages,
      maxOutstandingBytes: grant.maxBytes,
    };
    this.spareClientId = undefined;
    this.streams.add(new Stream(grant, request, this, this.context));
  }

  private close(stream: Stream): void {
    this.streams.delete(stream);
    this.flow.revoke(stream.grant);
    stream.cancel();
  }

  private closeIfQuiet(stream: Stream): void {
    const { batches } = stream;
    this.quietCheck ??= this.context.clock.after(QUIET_TIME, () => {
      this.quietCheck = undefined;
      const isQuiet = this.streams.has(stream) && stream.batches === batches;
      if (isQuiet && this.flow.isClogged(stream.grant)) this.close(stream);
      this.review();
    });
  }
}
