import { jest } from '@jest/globals';
import { v1 } from '@google-cloud/pubsub';
import { connectToGoogle } from '../../../lib/pubsub/client/google-api.js';

afterEach(() => void jest.restoreAllMocks());

it("refuses a client whose initialize() does not give gRPC's stub", async () => {
  jest.spyOn(v1.SubscriberClient.prototype, 'initialize').mockResolvedValue({});
  await expect(connectToGoogle({})).rejects.toMatchObject({
    code: 'INCOMPATIBLE_LIBRARY',
    message: expect.stringMatching(/@google-cloud\/pubsub.*makeBidiStreamRequest/),
  });
});
