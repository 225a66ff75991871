import { type Mosquitto, startMosquitto } from '../support/mosquitto.js';

/** A fresh Mosquitto for one measurement, whose queue takes any backlog. */
export async function withMosquitto<T>(measure: (broker: Mosquitto) => Promise<T>): Promise<T> {
  const broker = await startMosquitto({ recent: true, config: ['max_queued_messages 0', 'set_tcp_nodelay true'] });
  try {
    return await measure(broker);
  } finally {
    await broker.kill();
  }
}
