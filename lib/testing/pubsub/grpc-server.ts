import { promisify } from 'node:util';
import type { protos } from '@google-cloud/pubsub';
import type * as Grpc from '@grpc/grpc-js';
import type { ApiError } from '../../pubsub/api.js';
import { loadGoogleLibrary } from '../../pubsub/client/google-library.js';
import { apiError, Status, statusName } from '../../pubsub/client/status.js';
import { unaryMethods } from './grpc-methods.js';
import type { MemoryPubSub } from './memory-pubsub.js';
import type { MemoryStream } from './memory-stream.js';
import { checkAckDeadline } from './rules.js';
import type { Service } from './service.js';

export interface LocalPubSub {
  /** For `PUBSUB_EMULATOR_HOST`. */
  readonly host: string;
  /** Cuts every connection. The broker keeps its messages and can be served again, until its own `close`. */
  close(): Promise<void>;
}

type StreamRequest = protos.google.pubsub.v1.StreamingPullRequest;
type StreamCall = Grpc.ServerDuplexStream<StreamRequest, unknown>;
type ToStatus = (error: unknown) => Partial<Grpc.StatusObject>;

const asBuffer = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);

/** Serves the broker on loopback, where Google's clients take it for their emulator. */
export async function servePubSub(broker: MemoryPubSub, { port = 0 }: { port?: number } = {}): Promise<LocalPubSub> {
  const [library, grpc] = await Promise.all([loadGoogleLibrary(), import('@grpc/grpc-js')]);
  const { StreamingPullRequest, StreamingPullResponse } = library.protos.google.pubsub.v1;
  const toStatus: ToStatus = (error) => statusOf(error as ApiError, new grpc.Metadata(), library.protos);
  // The broker refuses an oversized request itself, with the service's status.
  const server = new grpc.Server({ 'grpc.max_receive_message_length': 64 * 1024 * 1024 });

  for (const [name, method] of Object.entries(unaryMethods(broker.service, library.protos))) {
    const handle: Grpc.handleUnaryCall<Buffer, Uint8Array> = ({ request }, answer) => {
      method(request).then(
        (response) => answer(null, response),
        (error: unknown) => answer(toStatus(error)),
      );
    };
    server.register(`/google.pubsub.v1.${name}`, handle, asBuffer, asBuffer, 'unary');
  }
  server.register(
    '/google.pubsub.v1.Subscriber/StreamingPull',
    (call: StreamCall) => serveStream(broker.service, call, toStatus),
    (response) => asBuffer(StreamingPullResponse.encode(response as object).finish()),
    (bytes) => StreamingPullRequest.decode(bytes),
    'bidi',
  );

  const bound = await promisify(server.bindAsync.bind(server))(
    `127.0.0.1:${port}`,
    grpc.ServerCredentials.createInsecure(),
  );
  return { host: `127.0.0.1:${bound}`, close: () => Promise.resolve(server.forceShutdown()) };
}

function serveStream(service: Service, call: StreamCall, toStatus: ToStatus): void {
  let stream: MemoryStream | undefined;
  let answersPings = false;
  const cancel = (): void => stream && service.cancelStream(stream);
  const end = (error: unknown): void => {
    cancel();
    if ((error as ApiError).code === Status.OK) call.end();
    else call.emit('error', toStatus(error));
  };

  call.on('data', (request: StreamRequest) => {
    const maxOutstandingMessages = Number(request.maxOutstandingMessages);
    const maxOutstandingBytes = Number(request.maxOutstandingBytes);
    if (!stream) {
      const { subscription, clientId, streamAckDeadlineSeconds } = request;
      answersPings = Number(request.protocolVersion) > 0;
      stream = service.openStream(
        { subscription, clientId, streamAckDeadlineSeconds, maxOutstandingMessages, maxOutstandingBytes },
        { opened: () => undefined, data: (response) => call.write(response), ended: end },
      );
    } else if (request.subscription || maxOutstandingMessages || maxOutstandingBytes) {
      end(apiError(Status.INVALID_ARGUMENT, "only a stream's first request may set its subscription and flow control"));
    } else if (request.streamAckDeadlineSeconds || request.ackIds.length + request.modifyDeadlineAckIds.length > 0) {
      updateStream(service, stream, request).catch(end);
    } else if (answersPings) {
      service.ping(stream);
    }
  });
  call.on('cancelled', cancel);
  call.on('end', () => end(apiError(Status.OK, 'the client has finished')));
}

/** What other languages' clients send on the stream, and Node's as unary calls. */
async function updateStream(service: Service, stream: MemoryStream, request: StreamRequest): Promise<void> {
  const { streamAckDeadlineSeconds, ackIds, modifyDeadlineAckIds, modifyDeadlineSeconds } = request;
  const resource = stream.request.subscription;
  if (streamAckDeadlineSeconds) {
    checkAckDeadline('streamAckDeadlineSeconds', streamAckDeadlineSeconds);
    stream.ackDeadlineSeconds = streamAckDeadlineSeconds;
  }
  const calls = modifyDeadlineAckIds.map((ackId, index) => {
    const seconds = modifyDeadlineSeconds[index];
    return service.serve({ name: 'modifyAckDeadline', resource, ackIds: [ackId], seconds }, () =>
      service.modifyAckDeadline(resource, [ackId], seconds),
    );
  });
  if (ackIds.length > 0) {
    calls.push(service.serve({ name: 'acknowledge', resource, ackIds }, () => service.acknowledge(resource, ackIds)));
  }
  await Promise.all(calls);
}

function statusOf(error: ApiError, metadata: Grpc.Metadata, { google }: typeof protos): Partial<Grpc.StatusObject> {
  const code = typeof error.code === 'number' ? error.code : Status.INTERNAL;
  const details = error.message.replace(`${statusName(code)}: `, '');
  if (error.ackIdFailures) {
    // The client has no classes for google.rpc, so its protobuf writer is given their fields by number.
    const newWriter = (): ReturnType<typeof google.protobuf.Empty.encode> => google.protobuf.Empty.encode({});
    const field = (number: number): number => (number << 3) | 2;
    const info = newWriter().uint32(field(1)).string('EXACTLY_ONCE_ACKID_FAILURE');
    for (const [ackId, result] of Object.entries(error.ackIdFailures)) {
      info.uint32(field(3)).fork().uint32(field(1)).string(ackId).uint32(field(2)).string(result).ldelim();
    }
    const status = newWriter().uint32(field(3)).fork();
    status.uint32(field(1)).string('type.googleapis.com/google.rpc.ErrorInfo').uint32(field(2)).bytes(info.finish());
    metadata.set('grpc-status-details-bin', asBuffer(status.ldelim().finish()));
  }
  return { code, details, metadata };
}
