import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { sleep } from '../support/wait.js';

/** A real link fails before either end knows, so what is written meanwhile vanishes. */
const SILENCE = 250;
/** Each direction ends by itself, or a client that says goodbye would lose the last bytes that it sent. */
const SOCKET_OPTIONS = { noDelay: true, allowHalfOpen: true };

/** A loopback TCP proxy whose connections can be cut. */
export class CuttableProxy {
  private readonly server = createServer(SOCKET_OPTIONS, (client) => this.accept(client));
  private readonly sockets = new Set<Socket>();
  private isCut = false;

  private constructor(private readonly target: number) {}

  static async to(port: number): Promise<CuttableProxy> {
    const proxy = new CuttableProxy(port);
    await once(proxy.server.listen(0, '127.0.0.1'), 'listening');
    return proxy;
  }

  get port(): number {
    return (this.server.address() as AddressInfo).port;
  }

  /** Drops the traffic for a moment, then the connections, and refuses new ones until `mend`. */
  async cut(): Promise<void> {
    this.isCut = true;
    for (const socket of this.sockets) socket.unpipe().resume();
    await sleep(SILENCE);
    this.dropAll();
  }

  mend(): void {
    this.isCut = false;
  }

  close(): void {
    this.server.close();
    this.dropAll();
  }

  private dropAll(): void {
    for (const socket of this.sockets) socket.destroy();
  }

  private accept(client: Socket): void {
    if (this.isCut) return void client.destroy();
    const upstream = connect({ host: '127.0.0.1', port: this.target, ...SOCKET_OPTIONS });
    this.forward(client, upstream);
    this.forward(upstream, client);
  }

  private forward(from: Socket, to: Socket): void {
    this.sockets.add(from);
    from.pipe(to);
    from.on('error', () => to.destroy());
    from.on('close', () => {
      this.sockets.delete(from);
      // It may have paused for `from`, and would then never see its own end.
      to.resume();
    });
  }
}
