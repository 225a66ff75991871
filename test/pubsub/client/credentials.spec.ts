import { jest } from '@jest/globals';
import { PubSub, v1 } from '@google-cloud/pubsub';
import { systemClock } from '../../../lib/core/clock.js';
import { connectToGoogle } from '../../../lib/pubsub/client/google-api.js';
import { servePubSub } from '../../../lib/testing/pubsub/grpc-server.js';
import { MemoryPubSub } from '../../../lib/testing/pubsub/memory-pubsub.js';

describe('with PUBSUB_EMULATOR_HOST', () => {
  const environment = { ...process.env };
  const lookUp = jest.fn(() => Promise.reject(new Error('looked for credentials')));

  beforeEach(() => {
    // Every search for credentials or a metadata server starts in these, so none can leave the process.
    for (const { auth } of [new PubSub(), new v1.SubscriberClient()]) {
      for (const method of ['getApplicationDefaultAsync', 'findAndCacheProjectId', '_checkIsGCE']) {
        jest.spyOn(Object.getPrototypeOf(auth), method).mockImplementation(lookUp);
      }
    }
    lookUp.mockClear();
  });

  afterEach(() => {
    jest.restoreAllMocks();
    Object.assign(process.env, environment);
  });

  it('nothing looks for credentials, in the unwrapped client either', async () => {
    const broker = new MemoryPubSub(systemClock);
    const served = await servePubSub(broker);
    process.env.PUBSUB_EMULATOR_HOST = served.host;
    const api = await connectToGoogle({});
    await api.createTopic('projects/test-project/topics/orders');
    const exists = await (api.unwrap() as PubSub).topic('orders').exists();
    await api.close();
    await served.close();
    expect(exists).toEqual([true]);
    expect(lookUp).not.toHaveBeenCalled();
  });

  it('a missing project id is an error, and is not looked for', async () => {
    delete process.env.GOOGLE_CLOUD_PROJECT;
    await expect(connectToGoogle({})).rejects.toThrow(/needs a project id/);
    expect(lookUp).not.toHaveBeenCalled();
  });

  it('the spies see a client that does look', async () => {
    // Version 6 passes the spy's rejection on, and version 5 does not.
    await Promise.allSettled([new v1.SubscriberClient().auth.getUniverseDomain()]);
    expect(lookUp).toHaveBeenCalled();
  });
});
