import type { IDisconnectPacket, MqttClient, Packet } from 'mqtt';
import type { Duplex } from 'node:stream';
import type { InboundPacket, LinkError } from '../../link.js';
import { disconnection, Reason } from '../link-errors.js';
import { createParser, refusedPacketOf, takeOverKeepAlive, takeOverReading } from './internals.js';
import type { PacketLibrary } from './libraries.js';

type Written = (error: LinkError | undefined) => void;

/** The whole packet, less its id. */
const PUBACK = 0x4002_0000;
const PUBREC = 0x5002_0000;

/** The socket of an mqtt.js client, read and written with mqtt.js's own packet library, without the client between. */
export class Wire {
  private readonly clientReader: (chunk: Buffer) => void;
  private readonly format: { protocolVersion?: number };
  private readonly qos2Ids = new Set<number>();
  private unwritten: Buffer[] = [];
  private callbacks: Written[] = [];
  private isPaused = false;
  private heardSincePing = false;

  constructor(
    client: MqttClient,
    private readonly stream: Duplex,
    private readonly packets: PacketLibrary,
    receive: (packet: Packet) => void,
  ) {
    this.format = { protocolVersion: client.options.protocolVersion };
    // With Nagle's algorithm, a PUBACK or a publish can wait 40 ms for the broker's delayed ACK.
    (stream as { setNoDelay?(): void }).setNoDelay?.();

    const parser = createParser(packets, this.format);
    parser.on('packet', receive);
    parser.on('error', (error: Error) => {
      // Over its message_size_limit, Mosquitto answers with a code that a PUBACK may not have. Passing that on fails
      // the one message, which would otherwise be sent again and end every new link.
      const packet = refusedPacketOf(parser);
      if ((packet?.cmd === 'puback' || packet?.cmd === 'pubrec') && packet.reasonCode === Reason.packetTooLarge)
        receive(packet);
      stream.destroy(new Error(`what came is not valid MQTT (${error.message})`));
    });
    this.clientReader = takeOverReading(stream, (chunk) => {
      this.heardSincePing = true;
      if (!stream.destroyed) parser.parse(chunk);
    });
    // The client's pipe resumes the socket whenever it has drained.
    stream.on('resume', () => this.isPaused && stream.pause());
    takeOverKeepAlive(client, {
      mayPing: () => {
        this.heardSincePing = false;
        return this.isOpen;
      },
      // A PINGRESP that is unread, or queued behind a backlog, is no sign of a dead broker.
      isAlive: () => this.isPaused || this.heardSincePing,
    });
  }

  get isOpen(): boolean {
    return this.stream.writable && !this.stream.destroyed;
  }

  passToClient(packet: Packet): void {
    this.clientReader(this.encode(packet));
  }

  /** Throws for a packet that cannot be encoded, so that no part of it is written. */
  encode(packet: Packet): Buffer {
    return this.packets.generate(packet, this.format);
  }

  /** What is written in one tick goes in one write. `written` is called once the system has taken it. */
  write(bytes: Buffer, written?: Written): void {
    if (written) this.callbacks.push(written);
    if (this.unwritten.push(bytes) === 1) process.nextTick(() => this.flush());
  }

  acknowledge(packetIds: readonly number[]): void {
    if (packetIds.length === 0) return;
    const bytes = Buffer.allocUnsafe(4 * packetIds.length);
    for (let index = 0; index < packetIds.length; index++) {
      const id = packetIds[index];
      bytes.writeInt32BE((this.qos2Ids.size > 0 && this.qos2Ids.delete(id) ? PUBREC : PUBACK) | id, 4 * index);
    }
    this.unwritten.push(bytes);
    this.flush();
  }

  /** Its acknowledgement will be a PUBREC. The client answers the PUBREL that follows. */
  treatAsQos1(packet: InboundPacket): void {
    this.qos2Ids.add(packet.messageId as number);
    packet.qos = 1;
  }

  pause(): void {
    this.isPaused = true;
    this.stream.pause();
  }

  resume(): void {
    if (!this.isPaused) return;
    this.isPaused = false;
    this.heardSincePing = true;
    this.stream.resume();
  }

  /** Reads on to the end: closing a socket with unread data resets it, and the broker may then miss the last acks. */
  end(disconnect: IDisconnectPacket): void {
    this.unwritten.push(this.encode(disconnect));
    this.flush();
    this.resume();
    this.stream.end();
  }

  private flush(): void {
    const { unwritten, callbacks } = this;
    if (unwritten.length === 0) return;
    this.unwritten = [];
    this.callbacks = [];
    const finish = (failed: unknown): void => {
      const error = failed ? disconnection('the connection ended before it was written') : undefined;
      for (const written of callbacks) written(error);
    };
    if (!this.isOpen) return finish(true);
    this.stream.write(unwritten.length === 1 ? unwritten[0] : Buffer.concat(unwritten), finish);
  }
}
