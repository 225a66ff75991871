import { HandlerOutcome } from 'nestjs-outcomes';
import { StoreOperations } from 'nestjs-outcomes/mqtt';
import { sleep, until } from '../../support/wait.js';
import { onMosquitto, type Scene } from './support/scene.js';

async function openShelf(scene: Scene) {
  const operations = await StoreOperations.open({ url: scene.url, service: 'svc' });
  scene.defer(() => operations.close());
  return operations;
}

const expiring = (seconds: number) => ({ properties: { messageExpiryInterval: seconds } });

onMosquitto(
  'a dead letter that only a dashboard hears is on the shelf, and keeps its id in a replay',
  async (scene) => {
    const dashboard = await scene.listen('dead/#');
    const service = await scene.service({ t: [() => HandlerOutcome.deadLetter('no'), { deadLetterTopic: 'dead/t' }] });
    await scene.publish('t', 1);
    await until(() => service.letters.length === 1 && dashboard.length === 1);
    expect(service.letters[0].topic).toBe('dead/t');
    const shelf = await openShelf(scene);
    const { id } = service.seen[0].delivery;
    expect(await shelf.deadLetters()).toMatchObject([{ handler: 't', reason: 'no', messageId: id }]);

    expect(await shelf.replay(id)).toBe(1);
    await until(() => service.seen.length === 2);
    expect(service.seen[1].delivery.id).toBe(id);
  },
);

onMosquitto('a retry past its expiry is a dead letter, which an operator can still replay', async (scene) => {
  const service = await scene.service({
    unlock: (_, { expiresAt }) => expiresAt && HandlerOutcome.retryAfter('2500ms'),
  });
  await scene.publish('unlock', 1, expiring(2));
  await until(() => service.letters.length === 1);
  const [{ delivery, at }] = service.seen;
  expect(service.seen).toHaveLength(1);
  expect(delivery.expiresAt!.getTime() - at).toBeGreaterThan(500);
  expect(service.letters[0].reason).toBe(`it expired at ${delivery.expiresAt!.toISOString()}`);

  await (await openShelf(scene)).replay('all');
  await until(() => service.seen.length === 2);
  expect(service.seen[1].delivery.expiresAt).toBeUndefined();
});

onMosquitto('a message that expires while it waits for a slot does not run', async (scene) => {
  const service = await scene.service({ t: [(n) => n === 1 && sleep(2500), { concurrency: 1 }] });
  await scene.publish('t', 1);
  await scene.publish('t', 2, expiring(2));
  await scene.publish('t', 3, expiring(60));
  await until(() => service.seen.length === 2 && service.letters.length === 1);
  expect(service.payloads()).toEqual([1, 3]);
});

onMosquitto('with no shelf, only a dead letter that no topic took is reported as lost', async (scene) => {
  await scene.listen('dead');
  const bury = () => HandlerOutcome.deadLetter('no');
  const service = await scene.service({ a: [bury, { deadLetterTopic: 'dead' }], b: bury }, { retryStore: 'memory' });
  for (const topic of ['a', 'b']) await scene.publish(topic, 1);
  await until(() => service.letters.length === 2);
  expect(service.errors).toMatchObject([{ code: 'LETTER_DISCARDED', handler: 'b' }]);
});
