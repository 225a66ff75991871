import { Status } from '../../lib/pubsub/client/status.js';
import { servePubSub } from '../../lib/testing/pubsub/grpc-server.js';
import { until } from '../support/wait.js';
import { overGrpc } from './support/served.js';
import { ack, gate, range, retryOnce } from './support/service.js';

const data = (payload: number): Buffer => Buffer.from(String(payload));
const PATIENCE = 25_000;

describe("a Nest app on Google's client", () => {
  it('reads a result for each ack id on an exactly-once subscription', () =>
    overGrpc(async ({ broker, start }) => {
      broker.createSubscription({ name: 'work', topic: 'jobs', enableExactlyOnceDelivery: true });
      const service = await start({ work: ack });
      // A status that is not retried by itself.
      broker.failNext('acknowledge', Status.INVALID_ARGUMENT, { ackIdFailure: 'TRANSIENT_FAILURE_UNORDERED_ACK_ID' });
      broker.publish('jobs', { data: data(1) });
      await until(() => broker.stats('work').unacked === 0);
      expect([service.payloads, service.codes]).toEqual([[1], []]);

      // And one that is.
      broker.failNext('acknowledge', Status.UNAVAILABLE, { ackIdFailure: 'PERMANENT_FAILURE_INVALID_ACK_ID' });
      broker.publish('jobs', { data: data(2) });
      await until(() => service.codes.includes('SETTLEMENT_FAILED'));
      broker.expireLeases();
      await until(() => broker.stats('work').unacked === 0);
      expect(service.payloads).toEqual([1, 2, 2]);
    }));

  it('serves more subscriptions than one connection has streams', () =>
    overGrpc(async ({ broker, start }) => {
      const names = range(120).map((index) => `work-${index}`);
      for (const name of names) broker.createSubscription({ name, topic: 'jobs' });
      const service = await start(Object.fromEntries(names.map((name) => [name, ack])));
      await service.publisher.publish('jobs', 1);
      await until(() => names.every((name) => broker.stats(name).unacked === 0), PATIENCE);
      expect(service.seen.map(({ handler }) => handler).sort()).toEqual(names.toSorted());
    }));

  it('hands 5,000 holds over at a stop, in requests that the service takes', () =>
    overGrpc(async ({ broker, start }) => {
      broker.createSubscription({ name: 'work', topic: 'jobs' });
      for (const index of range(5000)) broker.publish('jobs', { data: data(index) });
      const service = await start({ work: retryOnce('9m') });
      await until(() => service.server.health().handlers.work.waiting === 5000, PATIENCE);
      const handedOver = new Set<string>();
      broker.onCall(({ seconds = 0, ackIds = [] }) => seconds > 60 && ackIds.forEach((id) => handedOver.add(id)));
      await service.close();
      expect([handedOver.size, service.codes]).toEqual([5000, []]);
    }));

  it('rides out a restart of the service, with an ack and a publish waiting', () =>
    overGrpc(async ({ broker, client, start, stop }) => {
      broker.createSubscription({ name: 'work', topic: 'jobs' });
      const { opened, open } = gate();
      const service = await start({ work: () => opened });
      const statuses: string[] = [];
      service.server.status.subscribe((status) => statuses.push(status));
      await service.publisher.publish('jobs', 1);
      await until(() => service.seen.length === 1);

      await stop();
      expect(await until(() => service.server.health().handlers.work.problems[0])).toContain(client.apiEndpoint);
      open();
      const published = service.publisher.publish('jobs', 2);
      const again = await servePubSub(broker, { port: Number(client.apiEndpoint.split(':')[1]) });
      try {
        await published;
        await until(() => broker.stats('work').unacked === 0, PATIENCE);
        expect(service.payloads).toEqual([1, 2]);
        expect(statuses).toEqual(['connected', 'reconnecting', 'connected']);
      } finally {
        await again.close();
      }
    }));
});
