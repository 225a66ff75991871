// Every use of mqtt.js and mqtt-packet that their docs do not promise. Each fails safe, or fails the connect.
import type { MqttClient, Packet } from 'mqtt';
import type { Parser } from 'mqtt-packet';
import type { Duplex } from 'node:stream';
import { incompatible, requireMethods } from '../../../core/compatibility.js';
import { OutcomesError } from '../../../core/errors.js';
import type { PacketLibrary } from './libraries.js';
import { ReadBuffer } from './read-buffer.js';

const MQTT_JS = 'mqtt.js';

type Reader = (chunk: Buffer) => void;

export function socketOf(client: MqttClient): Duplex {
  requireMethods(MQTT_JS, client.stream, 'listeners', 'write', 'destroy');
  return client.stream as Duplex;
}

/**
 * Gives the socket's bytes to `read` in place of the client, and returns the client's own reader. A client that went on
 * reading would acknowledge each message before its handler had run.
 */
export function takeOverReading(socket: Duplex, read: Reader): Reader {
  const readers = socket.listeners('data') as Reader[];
  if (readers.length === 0) throw incompatible(MQTT_JS, "it does not read its socket through a 'data' listener");
  if (readers.length > 1) {
    throw new OutcomesError(
      'INCOMPATIBLE_LIBRARY',
      "something other than mqtt.js has a 'data' listener on the socket, so mqtt.js cannot be kept from acknowledging " +
        'messages before they are handled. Turn off what instruments sockets for this connection',
    );
  }
  socket.off('data', readers[0]).on('data', read);
  return readers[0];
}

export interface KeepAlive {
  /** Asked before each ping. False leaves it out. */
  mayPing(): boolean;
  /** Asked when a ping has had no answer. True pings again, and keeps the connection. */
  isAlive(): boolean;
}

export function takeOverKeepAlive(client: MqttClient, keepAlive: KeepAlive): void {
  requireMethods(MQTT_JS, client, 'sendPing', 'onKeepaliveTimeout', 'reschedulePing');
  const sendPing = client.sendPing.bind(client);
  const giveUp = client.onKeepaliveTimeout.bind(client);
  client.sendPing = () => {
    if (keepAlive.mayPing()) sendPing();
  };
  client.onKeepaliveTimeout = () => {
    if (!keepAlive.isAlive()) {
      client.emit('error', new Error('the broker did not answer a ping in time'));
      return giveUp();
    }
    client.sendPing();
    client.reschedulePing(true);
  };
}

/** It has no code. Under other words it would only be explained less well. */
export function isConnackTimeout(error: Error): boolean {
  return error.message === 'connack timeout';
}

/** What a parser had read of the packet that it has just refused, if it tells. */
export function refusedPacketOf(parser: Parser): Packet | undefined {
  return (parser as { packet?: Packet }).packet;
}

/** mqtt-packet's parser on a `ReadBuffer`, or as it comes in a version that reads its bytes in another way. */
export function createParser(packets: PacketLibrary, options?: { protocolVersion?: number }): Parser {
  const parser = packets.parser(options);
  return readsFromReadBuffer(packets) ? Object.assign(parser, { _list: new ReadBuffer() }) : parser;
}

/** The sample has a field of every width. */
function readsFromReadBuffer(packets: PacketLibrary): boolean {
  const format = { protocolVersion: 5 };
  const properties = { messageExpiryInterval: 1, subscriptionIdentifier: 200, userProperties: { a: 'b' } };
  const flags = { qos: 1, messageId: 1, dup: false, retain: false } as const;
  const sample = packets.generate({ cmd: 'publish', topic: 't', payload: 'p', ...flags, properties }, format);
  let written: Buffer | undefined;
  try {
    Object.assign(packets.parser(format), { _list: new ReadBuffer() })
      .on('packet', (packet) => (written = packets.generate(packet, format)))
      .parse(sample);
  } catch {
    return false;
  }
  return written?.equals(sample) === true;
}
