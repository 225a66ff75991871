import { ClockScope, systemClock } from '../core/clock.js';
import { MemoryMqtt } from './mqtt/memory-mqtt.js';
import { serveMqtt } from './mqtt/tcp-server.js';
import { servePubSub } from './pubsub/grpc-server.js';
import { MemoryPubSub } from './pubsub/memory-pubsub.js';

export interface LocalBrokerOptions {
  /** `false` leaves it out, so that its library need not be installed. Default: on a free port. */
  mqtt?: boolean | { port: number };
  pubsub?: boolean | { port: number };
}

export interface LocalBrokers {
  /** Empty where it was left out. */
  readonly mqttUrl: string;
  /** For `PUBSUB_EMULATOR_HOST`. Empty where it was left out. */
  readonly pubsubHost: string;
  close(): Promise<void>;
}

/** Serves the in-memory brokers on 127.0.0.1, in real time, for the official clients. */
export async function startLocalBrokers({
  mqtt = true,
  pubsub = true,
}: LocalBrokerOptions = {}): Promise<LocalBrokers> {
  const clock = new ClockScope(systemClock);
  const servers: { close(): Promise<void> }[] = [];
  const close = async (): Promise<void> => {
    await Promise.all(servers.map((server) => server.close()));
    clock.end();
  };
  const brokers = { mqttUrl: '', pubsubHost: '', close };
  try {
    if (mqtt) {
      const server = await serveMqtt(new MemoryMqtt(clock), mqtt === true ? {} : mqtt);
      servers.push(server);
      brokers.mqttUrl = server.url;
    }
    if (pubsub) {
      const server = await servePubSub(new MemoryPubSub(clock), pubsub === true ? {} : pubsub);
      servers.push(server);
      brokers.pubsubHost = server.host;
    }
  } catch (error) {
    await close();
    throw error;
  }
  return brokers;
}
