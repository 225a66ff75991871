import { type Mosquitto, startMosquitto } from '../support/mosquitto.js';

/** A fresh Mosquitto for one measurement, by default with a queue that takes any backlog. */
export async function withMosquitto<T>(
  measure: (broker: Mosquitto) => Promise<T>,
  config = ['max_queued_messages 0'],
): Promise<T> {
  const broker = await startMosquitto({ recent: true, config });
  try {
    return await measure(broker);
  } finally {
    await broker.kill();
  }
}
