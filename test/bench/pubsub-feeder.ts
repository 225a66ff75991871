import { protos } from '@google-cloud/pubsub';
import { Server, ServerCredentials, type ServerDuplexStream } from '@grpc/grpc-js';
import { writeNumber } from './bodies.js';

const { v1 } = protos.google.pubsub;
const PER_RESPONSE = 100;
const MARK = '77777777';
const bytesOf = (message: { finish(): Uint8Array }) => Buffer.from(message.finish());

/**
 * A canned Pub/Sub service on loopback: Google's emulator is slower than any of the subjects.
 * It keeps to each stream's flow control, and its ack ids are as long as the real service's.
 */
export async function startPubSubFeeder(body: string, count: number) {
  const message = { data: Buffer.from(body), messageId: `90000000${MARK}`, publishTime: { seconds: 1_800_000_000 } };
  const received = { ackId: `${MARK}-${'a'.repeat(167)}`, message };
  const one = bytesOf(v1.StreamingPullResponse.encode({ receivedMessages: [received] }));
  const marks = [one.indexOf(MARK), one.lastIndexOf(MARK)];
  // A repeated field's entries are simply concatenated.
  const template = Buffer.concat(Array.from({ length: PER_RESPONSE }, () => one));

  type Stream = { call: ServerDuplexStream<any, Buffer>; room: number };
  const owners: Stream[] = [];
  const fill = (stream: Stream) => {
    while (stream.room >= PER_RESPONSE && owners.length * PER_RESPONSE < count) {
      const response = Buffer.from(template);
      for (let index = 0; index < PER_RESPONSE; index++) {
        for (const mark of marks)
          writeNumber(response, index * one.length + mark, owners.length * PER_RESPONSE + index);
      }
      owners.push(stream);
      stream.room -= PER_RESPONSE;
      stream.call.write(response);
    }
  };
  const streams = new Set<Stream>();

  const server = new Server({ 'grpc.max_receive_message_length': -1 });
  const serve = (path: string, type: 'unary' | 'bidi', decode: (bytes: Buffer) => unknown, handler: any) =>
    server.register(`/google.pubsub.v1.${path}`, handler, (bytes: Buffer) => bytes, decode, type);
  const unary = (path: string, decode: (bytes: Buffer) => unknown, answer: (request: any) => Buffer | void) =>
    serve(path, 'unary', decode, ({ request }: any, reply: any) => reply(null, answer(request) ?? Buffer.alloc(0)));

  serve(
    'Subscriber/StreamingPull',
    'bidi',
    (bytes) => v1.StreamingPullRequest.decode(bytes),
    (call: Stream['call']) => {
      const stream = { call, room: 0 };
      call.sendMetadata(call.metadata.clone());
      call.on('error', () => undefined).on('cancelled', () => streams.delete(stream));
      call.on('data', ({ subscription, maxOutstandingMessages }) => {
        if (!subscription) return void call.write(Buffer.alloc(0));
        stream.room = Number(maxOutstandingMessages) || Infinity;
        streams.add(stream);
        fill(stream);
      });
    },
  );
  unary(
    'Subscriber/Acknowledge',
    (bytes) => v1.AcknowledgeRequest.decode(bytes),
    ({ ackIds }) => {
      for (const id of ackIds) owners[Math.floor(Number.parseInt(id, 10) / PER_RESPONSE)].room++;
      streams.forEach(fill);
    },
  );
  unary(
    'Subscriber/ModifyAckDeadline',
    (bytes) => bytes,
    () => undefined,
  );
  unary(
    'Publisher/Publish',
    (bytes) => v1.PublishRequest.decode(bytes),
    ({ messages }) => bytesOf(v1.PublishResponse.encode({ messageIds: messages.map(() => message.messageId) })),
  );

  unary(
    'Subscriber/GetSubscription',
    (bytes) => bytes,
    () => undefined,
  );

  const port = await new Promise<number>((resolve, reject) =>
    server.bindAsync('127.0.0.1:0', ServerCredentials.createInsecure(), (error, bound) =>
      error ? reject(error) : resolve(bound),
    ),
  );
  return { host: `127.0.0.1:${port}`, stop: () => server.forceShutdown() };
}
