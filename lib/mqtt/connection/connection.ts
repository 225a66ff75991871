import type { Clock, Timer } from '../../core/clock.js';
import type { ConnectionStatus } from '../../core/driver.js';
import { describeError, OutcomesError } from '../../core/errors.js';
import type { InboundPacket, LinkError, MqttLink, OutboundPacket } from '../link.js';
import type { Endpoint } from './endpoint.js';
import { disconnection } from './link-errors.js';
import { type Reconnect, ReconnectPolicy } from './reconnect-policy.js';

export interface ConnectionListener {
  /** A new link is up, the first or a later one. Called before any `message` of that link. */
  connected?(link: MqttLink): void;
  message?(packet: InboundPacket): void;
  /** The link ended, other than by `close`. A reconnect is on its way. */
  closed?(cause: LinkError): void;
  /** Fit to report: `CONNECTION_LOST`, `CLIENT_ID_TAKEN`, or `CONNECTION_FAILED` for each reconnect that fails. */
  problem?(error: OutcomesError): void;
  status?(status: ConnectionStatus): void;
}

/** Resolves to the PUBACK's reason code, or rejects with a `LinkError`. */
export function publishOn(link: MqttLink, packet: OutboundPacket): Promise<number> {
  return new Promise((resolve, reject) =>
    link.publish(packet, (error, reasonCode) => (error ? reject(error) : resolve(reasonCode))),
  );
}

/** Keeps a link to the broker up, by opening a new one whenever the last has ended. */
export class Connection {
  /** Undefined while the broker is away. */
  link: MqttLink | undefined;
  status: ConnectionStatus = 'disconnected';
  /** Why there is no link, once an attempt has failed or a link has ended. */
  problem: OutcomesError | undefined;

  private readonly policy: ReconnectPolicy;
  private readonly stop = new AbortController();
  private timer: Timer | undefined;
  private closing: Promise<void> | undefined;

  constructor(
    readonly endpoint: Endpoint,
    private readonly clock: Clock,
    private readonly listener: ConnectionListener = {},
  ) {
    this.policy = new ReconnectPolicy(endpoint, clock);
  }

  /** Makes one attempt, and rejects with `CONNECTION_FAILED` if it fails. After a success it reconnects by itself. */
  async open(): Promise<MqttLink> {
    this.setStatus('connecting');
    try {
      return await this.connect();
    } catch (cause) {
      this.setStatus('disconnected');
      throw (this.problem = this.failure(cause));
    }
  }

  /** In place of `open`, for an owner that can wait for a broker that is away from the start. */
  keepTrying(): void {
    if (this.stop.signal.aborted) return;
    this.setStatus('connecting');
    this.attempt();
  }

  /** Publishes on the present link. Nothing is sent again: with no link, or if it ends first, this rejects. */
  publish(packet: OutboundPacket): Promise<number> {
    if (this.link) return publishOn(this.link, packet);
    return Promise.reject(disconnection(`there is no connection to ${this.endpoint.description}`));
  }

  /** Ends the link, or the attempt at one, for good and in bounded time. */
  close(options?: { endSession?: boolean }): Promise<void> {
    return (this.closing ??= this.end(options));
  }

  private async end(options: { endSession?: boolean } | undefined): Promise<void> {
    const { link } = this;
    this.link = undefined;
    this.timer?.cancel();
    this.stop.abort();
    await link?.end(options);
    this.setStatus('disconnected');
  }

  private connect(): Promise<MqttLink> {
    const { url, options, connector } = this.endpoint;
    const { signal } = this.stop;
    let connectedAt = 0;
    return connector(
      { url, options, signal },
      {
        connected: (link) => {
          connectedAt = this.clock.elapsed();
          this.link = link;
          this.problem = undefined;
          this.listener.connected?.(link);
          if (this.link === link) this.setStatus('connected');
        },
        message: (packet) => this.listener.message?.(packet),
        closed: (cause) => {
          if (signal.aborted) return;
          const next = this.policy.afterClose(cause, this.clock.elapsed() - connectedAt);
          this.link = undefined;
          this.setStatus('reconnecting');
          this.retry(next, this.loss(cause, next));
          this.listener.closed?.(cause);
        },
      },
    );
  }

  private attempt(): void {
    this.connect().catch((cause: unknown) => this.retry(this.policy.afterFailedAttempt(), this.failure(cause)));
  }

  private retry({ delay }: Reconnect, problem: OutcomesError): void {
    if (this.stop.signal.aborted) return;
    this.problem = problem;
    this.timer = this.clock.after(delay, () => this.attempt());
    this.listener.problem?.(problem);
  }

  private setStatus(status: ConnectionStatus): void {
    if (status === this.status) return;
    this.status = status;
    this.listener.status?.(status);
  }

  private failure(cause: unknown): OutcomesError {
    const message = `Cannot connect to the MQTT broker at ${this.endpoint.description}: ${describeError(cause)}.`;
    return new OutcomesError('CONNECTION_FAILED', message, { cause });
  }

  private loss(cause: LinkError, { takeover }: Reconnect): OutcomesError {
    const { description, options } = this.endpoint;
    if (!takeover) {
      const message = `Lost the connection to the MQTT broker at ${description}: ${cause.message}. Reconnecting.`;
      return new OutcomesError('CONNECTION_LOST', message, { cause });
    }
    const finding =
      takeover === 'certain'
        ? `Another client took over clientId '${options.clientId}' at ${description}`
        : `${description} keeps closing the connection, most likely as another client has taken over clientId '${options.clientId}'`;
    return new OutcomesError('CLIENT_ID_TAKEN', `${finding}. Give each replica its own clientId.`, { cause });
  }
}
