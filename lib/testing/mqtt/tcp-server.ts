import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { loadPacketLibrary } from '../../mqtt/connection/mqtt-js/libraries.js';
import type { MemoryMqtt } from './memory-mqtt.js';
import { TcpClient } from './tcp-client.js';

export interface ServedMqtt {
  readonly url: string;
  /** Cuts its connections. The broker keeps its state, and can be served again. */
  close(): Promise<void>;
}

/** Serves the broker on loopback, to any MQTT 5 or 3.1.1 client. It asks for no credentials. */
export async function serveMqtt(broker: MemoryMqtt, { port = 0 }: { port?: number } = {}): Promise<ServedMqtt> {
  const packets = await loadPacketLibrary();
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket);
    socket.once('close', () => sockets.delete(socket));
    new TcpClient(socket, broker, packets).serve();
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return {
    url: `mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: async () => {
      const closed = [...sockets].map((socket) => new Promise((resolve) => socket.destroy().once('close', resolve)));
      await Promise.all([...closed, new Promise((resolve) => server.close(resolve))]);
    },
  };
}
