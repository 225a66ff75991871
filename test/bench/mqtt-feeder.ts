import { once } from 'node:events';
import { connect } from 'node:net';
import { generate, parser } from 'mqtt-packet';
import { writeNumber } from './bodies.js';

const CHUNK = 200;
const CHUNKS_AHEAD = 5;

/** Publishes as fast as the broker takes it, from ready-made bytes, so that it needs little CPU itself. */
export async function feedMqtt(
  port: number,
  topics: string[],
  payload: object,
  qos: 0 | 1,
  count: number,
  perSecond = Infinity,
  firstNumber = 0,
) {
  const socket = connect(port, '127.0.0.1').setNoDelay();
  const templates = topics.map((topic) =>
    generate({ cmd: 'publish', topic, payload: JSON.stringify(payload), qos, messageId: 1, retain: false, dup: false }),
  );
  const bodyLength = Buffer.byteLength(JSON.stringify(payload));
  const seqOffset = JSON.stringify(payload).indexOf('00000000');
  let sent = 0;
  let confirmed = 0;
  const sendChunk = () => {
    const packets: Buffer[] = [];
    for (; packets.length < CHUNK && sent < count; sent++) {
      const packet = Buffer.from(templates[sent % templates.length]);
      const body = packet.length - bodyLength;
      if (qos) packet.writeUInt16BE((sent % 65_535) + 1, body - 2);
      writeNumber(packet, body + seqOffset, firstNumber + sent);
      packets.push(packet);
    }
    // The answer to the ping shows that the broker has read the chunk, at either QoS.
    if (packets.length > 0) socket.write(Buffer.concat([...packets, generate({ cmd: 'pingreq' })]));
  };
  const replies = parser().on('packet', ({ cmd }) => {
    if (cmd === 'connack') for (let chunk = 0; chunk < CHUNKS_AHEAD; chunk++) sendChunk();
    if (cmd !== 'pingresp') return;
    if (++confirmed * CHUNK >= count) socket.end(generate({ cmd: 'disconnect' }));
    else if (perSecond === Infinity) sendChunk();
    else setTimeout(sendChunk, (1000 * CHUNK * CHUNKS_AHEAD) / perSecond);
  });
  socket.on('data', (bytes) => replies.parse(bytes));
  socket.write(generate({ cmd: 'connect', clientId: 'feeder', clean: true, keepalive: 0 }));
  await once(socket, 'close');
}
