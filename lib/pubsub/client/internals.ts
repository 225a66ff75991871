// Every use of Google's client that its docs do not promise. Each is asserted when the client is made.
import type { PubSub, v1 } from '@google-cloud/pubsub';
import type { Duplex } from 'node:stream';
import { incompatible, requireMethods } from '../../core/compatibility.js';
import type { GoogleLibrary } from './google-library.js';

const GOOGLE = '@google-cloud/pubsub';
const CHANNEL_READY = 2;

export type GeneratedOptions = ConstructorParameters<typeof v1.SubscriberClient>[0];

export interface GrpcCall extends Duplex {
  cancel(): void;
}

/** One connection that StreamingPull calls can be opened on. */
export interface PullChannel {
  open(): GrpcCall;
  isConnected(): boolean;
}

/** The gRPC client under a `SubscriberClient`. */
interface SubscriberStub {
  readonly streamingPull: { readonly path: string; readonly requestSerialize: unknown };
  makeBidiStreamRequest(path: string, serialize: unknown, deserialize: (bytes: Buffer) => unknown): GrpcCall;
  getChannel(): { getConnectivityState(tryToConnect: boolean): number };
}

/** What a `PubSub` has made of its options and the environment. */
export function resolvedBy(pubsub: PubSub): { isEmulator: boolean; projectId?: string; endpoint: string } {
  const { isEmulator, options } = pubsub;
  if (typeof isEmulator !== 'boolean' || !options) throw incompatible(GOOGLE, 'it does not tell where it connects to');
  return { isEmulator, projectId: options.projectId, endpoint: `${options.servicePath}:${options.port}` };
}

/** The options with which a `PubSub` would make its own generated clients. */
export async function generatedOptionsOf(pubsub: PubSub): Promise<GeneratedOptions> {
  requireMethods(GOOGLE, pubsub, 'getClientConfig');
  return (await pubsub.getClientConfig()) as GeneratedOptions;
}

/** Initialises the client. Missing credentials fail here; a later call would throw them as an unhandled rejection. */
export async function pullChannelOf(library: GoogleLibrary, client: v1.SubscriberClient): Promise<PullChannel> {
  const stub = (await client.initialize()) as unknown as SubscriberStub;
  const response = library.protos?.google.pubsub.v1.StreamingPullResponse;
  requireMethods(GOOGLE, stub, 'makeBidiStreamRequest', 'getChannel', 'streamingPull');
  requireMethods(GOOGLE, stub.streamingPull, 'requestSerialize');
  requireMethods(GOOGLE, response, 'decode');
  const { path, requestSerialize } = stub.streamingPull;
  if (typeof path !== 'string') throw incompatible(GOOGLE, 'its StreamingPull has no path');
  return {
    // The generated decoder spares the copy into plain objects that the stub's own makes of every message.
    open: () => stub.makeBidiStreamRequest(path, requestSerialize, (bytes) => response.decode(bytes)),
    isConnected: () => stub.getChannel().getConnectivityState(false) === CHANNEL_READY,
  };
}
