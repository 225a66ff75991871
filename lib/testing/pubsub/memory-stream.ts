import type { ApiError, StreamListener, StreamRequest, StreamResponse } from '../../pubsub/api.js';

/** The service's end of a StreamingPull call, with its flow control. */
export class MemoryStream {
  ackDeadlineSeconds: number;
  /** Nothing reaches the client any more, and it is not told: a connection that has died unnoticed. */
  isSilent = false;
  isOver = false;
  private messages = 0;
  private bytes = 0;

  constructor(
    readonly request: StreamRequest,
    private readonly listener: StreamListener,
  ) {
    this.ackDeadlineSeconds = request.streamAckDeadlineSeconds;
  }

  get hasRoom(): boolean {
    const { maxOutstandingMessages, maxOutstandingBytes } = this.request;
    return (
      !this.isSilent &&
      !this.isOver &&
      (maxOutstandingMessages <= 0 || this.messages < maxOutstandingMessages) &&
      (maxOutstandingBytes <= 0 || this.bytes < maxOutstandingBytes)
    );
  }

  charge(bytes: number): void {
    this.messages++;
    this.bytes += bytes;
  }

  refund(bytes: number): void {
    this.messages--;
    this.bytes -= bytes;
  }

  opened(): void {
    if (!this.isOver && !this.isSilent) this.listener.opened();
  }

  send(response: StreamResponse): void {
    if (!this.isOver && !this.isSilent) this.listener.data(response);
  }

  end(error: ApiError): void {
    if (this.isOver) return;
    this.isOver = true;
    this.listener.ended(error);
  }
}
