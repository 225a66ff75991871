import { readFileSync } from 'node:fs';
import { OutcomesError } from '../core/errors.js';
import { StoreOperations as MqttOperations } from '../mqtt/operations/store-operations.js';
import { StoreOperations as PubSubOperations } from '../pubsub/store-operations.js';
import type { Operations } from '../store/operations.js';
import type { SharedRetryStore } from '../store/options.js';
import { connectDatabase } from './databases.js';
import { type Flags, type Invocation, UsageError } from './invocation.js';

interface Access {
  readonly retryStore: SharedRetryStore | undefined;
  readonly onWarning: (warning: Error) => void;
}

/** Connects to the store that the flags and the environment name, for as long as `work` takes. */
export async function withStore(
  { command, flags }: Invocation,
  env: NodeJS.ProcessEnv,
  onWarning: (warning: Error) => void,
  work: (store: Operations) => Promise<void>,
): Promise<void> {
  const { service, subscription, 'store-prefix': storePrefix, url = env.MQTT_URL, redis, postgres } = flags;
  if (!service && !storePrefix && !subscription) {
    throw new UsageError('Give --service: on MQTT the group, or else the client id; on Pub/Sub the subscription.');
  }
  if (!url && ((redis ?? postgres) === undefined || command === 'drain')) {
    throw new UsageError(`Give --url, or set MQTT_URL${command === 'drain' ? '' : '; or give --redis or --postgres'}.`);
  }
  const database = await connectDatabase(flags, env);
  try {
    const store = await open({ ...flags, url }, env, { retryStore: database?.retryStore, onWarning });
    await work(store).finally(() => store.close());
  } finally {
    await database?.disconnect();
  }
}

/** In a database, a service's name may be an MQTT service's or a subscription's. */
async function open(flags: Flags, env: NodeJS.ProcessEnv, { retryStore, onWarning }: Access): Promise<Operations> {
  const { service, subscription, 'store-prefix': storePrefix } = flags;
  if (retryStore && subscription) return PubSubOperations.open({ subscription, retryStore, onWarning });
  try {
    return await openOnMqtt(flags, env, { retryStore, onWarning });
  } catch (error) {
    if (!isNotFound(error) || !retryStore || !service || storePrefix) throw error;
    return PubSubOperations.open({ subscription: service, retryStore, onWarning }).catch((other: unknown) => {
      const text =
        `No service named '${service}' has used this store. On MQTT the name is the group, or else the client id. ` +
        `On Pub/Sub it is the subscription, by its short name unless it is in another project.`;
      throw isNotFound(other) ? new OutcomesError('NOT_FOUND', text) : other;
    });
  }
}

function openOnMqtt(flags: Flags, env: NodeJS.ProcessEnv, access: Access): Promise<Operations> {
  const file = (path: string | undefined): Buffer | undefined => (path === undefined ? undefined : readFileSync(path));
  return MqttOperations.open({
    ...access,
    url: flags.url,
    service: flags.service,
    storePrefix: flags['store-prefix'],
    username: flags.username ?? env.MQTT_USERNAME,
    password: env.MQTT_PASSWORD,
    ca: file(flags.ca),
    cert: file(flags.cert),
    key: file(flags.key),
    protocolVersion: Number(flags['protocol-version'] ?? 5) as 4 | 5,
  });
}

function isNotFound(error: unknown): boolean {
  return (error as Partial<OutcomesError>).code === 'NOT_FOUND';
}
