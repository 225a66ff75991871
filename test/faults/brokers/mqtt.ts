import { connect, connectAsync, type IConnackPacket, type MqttClient } from 'mqtt';
import { systemClock } from '../../../lib/core/clock.js';
import { MemoryMqtt } from '../../../lib/testing/mqtt/memory-mqtt.js';
import { serveMqtt } from '../../../lib/testing/mqtt/tcp-server.js';
import { startMosquitto } from '../../support/mosquitto.js';
import { sleep } from '../../support/wait.js';
import { clientIdOf, TOPIC } from '../app/settings.js';
import type { Broker, LocalBroker } from './broker.js';

const NO_MATCHING_SUBSCRIBERS = 16;

/** Never sends a message twice: each connection is a new client. Closing it calls `stop`. */
function publisherAt(port: number, stop: () => Promise<void>): Broker {
  let connection: Promise<{ client: MqttClient; lost: Promise<never> }> | undefined;
  let discarded = 0;
  const open = async (): NonNullable<typeof connection> => {
    try {
      const client = await connectAsync(`mqtt://127.0.0.1:${port}`, { protocolVersion: 5, reconnectPeriod: 0 }, false);
      const lost = new Promise<never>((_, reject) => {
        client.on('error', () => undefined).once('close', () => reject(new Error('The publisher was disconnected.')));
      });
      client.on('packetreceive', (packet) => {
        if (packet.cmd === 'puback' && packet.reasonCode === NO_MATCHING_SUBSCRIBERS) discarded++;
      });
      lost.catch(() => (connection = undefined));
      return { client, lost };
    } catch (error) {
      connection = undefined;
      throw error;
    }
  };
  return {
    port,
    async publish(bodies) {
      const { client, lost } = await (connection ??= open());
      const discardedBefore = discarded;
      await Promise.race([lost, Promise.all(bodies.map((body) => client.publishAsync(TOPIC, body, { qos: 1 })))]);
      // Mosquitto forgets shared subscriptions at a restart, and discards their messages until a member is back.
      if (discarded > discardedBefore) throw new Error('The broker has no subscriber for the topic.');
    },
    async close() {
      await connection?.then(({ client }) => client.endAsync(true));
      await stop();
    },
  };
}

/** With the settings that the promise needs: persistence, and a queue that fits any backlog. */
export async function startPersistentMosquitto(): Promise<Broker> {
  const mosquitto = await startMosquitto({ recent: true, persistence: true, config: 'max_queued_messages 1000000' });
  return {
    ...publisherAt(mosquitto.port, () => mosquitto.kill()),
    async restart(outage) {
      await mosquitto.stop();
      await sleep(outage);
      await mosquitto.start();
    },
  };
}

/** A restart ends the TCP server and keeps the state behind it, as a broker with persistence would. */
export async function startLocalMqtt(): Promise<LocalBroker> {
  const state = new MemoryMqtt(systemClock);
  let front = await serveMqtt(state);
  const port = Number(new URL(front.url).port);
  return {
    ...publisherAt(port, () => front.close().then(() => state.close())),
    unacknowledged: () => redeliveriesAt(front.url),
    async restart(outage) {
      await front.close();
      await sleep(outage);
      front = await serveMqtt(state, { port });
    },
  };
}

/** Resumes the first replica's session, and counts what the broker sends again. */
async function redeliveriesAt(url: string): Promise<number> {
  const client = connect(url, { protocolVersion: 5, clientId: clientIdOf(0), clean: false, reconnectPeriod: 0 });
  let count = 0;
  client.on('message', () => count++);
  try {
    const { sessionPresent } = await new Promise<IConnackPacket>((resolve, reject) => {
      client.once('connect', resolve).once('error', reject);
    });
    if (!sessionPresent) throw new Error('The session is gone.');
    // What the session holds arrives before the answer.
    await client.unsubscribeAsync('nothing');
    return count;
  } finally {
    await client.endAsync(true);
  }
}
