import type { Clock, Timer } from '../../core/clock.js';
import type { ApiError, PubSubApi, PullStream, StreamListener, StreamRequest, StreamResponse } from '../api.js';
import { noAnswer } from './failures.js';
import type { Grant } from './flow.js';

const PING_INTERVAL = 30_000;

export interface StreamOwner {
  opened(): void;
  received(stream: Stream, response: StreamResponse): void;
  ended(stream: Stream, error: ApiError): void;
  pingAnswered(): void;
  /** Nothing has come since the last `pings` pings. */
  silent(stream: Stream, pings: number): void;
}

/** One streaming pull, watched for a start that never comes and for silence. */
export class Stream implements StreamListener {
  /** Undefined until the service has accepted it. */
  openedAt: number | undefined;
  /** The responses that had messages. */
  batches = 0;
  private readonly call: PullStream;
  private timer: Timer;
  private unansweredPings = 0;
  private isOver = false;

  constructor(
    readonly grant: Grant,
    readonly request: StreamRequest,
    private readonly owner: StreamOwner,
    private readonly context: { readonly api: PubSubApi; readonly clock: Clock; readonly connectTimeout: number },
  ) {
    const { api, clock, connectTimeout } = context;
    this.timer = clock.after(connectTimeout, () => this.ended(noAnswer(connectTimeout)));
    this.call = api.streamingPull(request, this);
  }

  opened(): void {
    if (this.isOver) return;
    this.openedAt = this.context.clock.elapsed();
    this.timer.cancel();
    this.pingLater();
    this.owner.opened();
  }

  data(response: StreamResponse): void {
    if (this.isOver) return;
    if (response.receivedMessages.length > 0) this.batches++;
    else if (this.unansweredPings > 0) this.owner.pingAnswered();
    this.unansweredPings = 0;
    this.owner.received(this, response);
  }

  ended(error: ApiError): void {
    if (!this.isOver) this.owner.ended(this, error);
  }

  cancel(): void {
    this.isOver = true;
    this.timer.cancel();
    this.call.cancel();
  }

  private pingLater(): void {
    this.timer = this.context.clock.after(PING_INTERVAL, () => {
      if (this.unansweredPings > 0) this.owner.silent(this, this.unansweredPings);
      if (this.isOver) return;
      this.unansweredPings++;
      this.pingLater();
      this.call.ping();
    });
  }
}
