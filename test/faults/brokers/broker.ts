/** A running broker on loopback, with a publisher that uses its official client. */
export interface Broker {
  readonly port: number;
  /** Tries once, and resolves when the broker has confirmed them all. */
  publish(bodies: readonly Buffer[]): Promise<unknown>;
  /** Goes away for a while, and comes back on the same port with its data. */
  restart?(outage: number): Promise<void>;
  close(): Promise<void>;
}

export interface LocalBroker extends Broker {
  /** The jobs that it has not had an acknowledgement for. Ask once, when the consumer has ended. */
  unacknowledged(): Promise<number>;
}
