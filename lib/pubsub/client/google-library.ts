import type * as Google from '@google-cloud/pubsub';
import { ConfigurationError } from '../../core/errors.js';
import { resolvedBy } from './internals.js';

export type GoogleLibrary = typeof Google;

/** Kept, as jest refuses an `import()` made just after one of several concurrent tests has ended. */
let library: GoogleLibrary | undefined;

export async function loadGoogleLibrary(): Promise<GoogleLibrary> {
  try {
    return (library ??= await import('@google-cloud/pubsub'));
  } catch (error) {
    // Any other failure to load is not cured by installing it.
    if (!/Cannot find (module|package) '@google-cloud\/pubsub'/.test((error as Error).message)) throw error;
    throw new ConfigurationError('Pub/Sub needs its client library: run `npm install @google-cloud/pubsub`.');
  }
}

const CHANNEL_OPTIONS = {
  // gRPC's own ceiling is two minutes, for which a service that is back would go unnoticed.
  'grpc.max_reconnect_backoff_ms': 5000,
  // Otherwise all clients in the process share one connection, and its limit on concurrent calls.
  'grpc.use_local_subchannel_pool': 1,
};

/** Finds a dead connection sooner than the client's five minutes. The emulator keeps those: it may refuse more pings. */
const KEEP_ALIVE = { 'grpc.keepalive_time_ms': 60_000 };

/** Google's `PubSub`, which works out the endpoint and credentials. Making it does no I/O. */
export function configurePubSub({ PubSub }: GoogleLibrary, options: Readonly<Record<string, unknown>>): Google.PubSub {
  const given = { ...CHANNEL_OPTIONS, ...options } as Google.ClientConfig;
  const resolved = resolvedBy(new PubSub(given));
  if (!resolved.isEmulator) return new PubSub({ ...KEEP_ALIVE, ...given });

  // Left to find a project or a universe, the client looks for credentials and probes the metadata server.
  const projectId = resolved.projectId || process.env.GOOGLE_CLOUD_PROJECT || process.env.GCLOUD_PROJECT;
  if (!projectId) {
    throw new ConfigurationError(
      `The Pub/Sub emulator at ${resolved.endpoint} needs a project id, and takes any: ` +
        "set the option 'projectId', or GOOGLE_CLOUD_PROJECT.",
    );
  }
  const universeDomain = given.universeDomain ?? 'googleapis.com';
  return new PubSub({ ...given, projectId, clientOptions: { ...(options.clientOptions as object), universeDomain } });
}
