import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import type { Scene } from './scene.js';

/** Stands between a service and the scene's broker, so that a test can cut the consuming connection alone. */
export async function startProxy(scene: Scene): Promise<{ url: string; cutConsumer(): void }> {
  const sockets: Socket[] = [];
  let consumer: Socket | undefined;
  const server = createServer((client) => {
    const broker = connect(Number(new URL(scene.url).port), '127.0.0.1');
    // The ids of a service's other connections go on with a dash.
    client.once('data', (hello) => hello.includes('svc-') || (consumer = client));
    for (const [from, to] of [
      [client, broker],
      [broker, client],
    ]) {
      sockets.push(from.setNoDelay());
      from
        .on('error', () => undefined)
        .on('close', () => to.destroy())
        .pipe(to);
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  scene.defer(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return { url: `mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`, cutConsumer: () => consumer?.destroy() };
}
