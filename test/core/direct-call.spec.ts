import { startJobs } from '../kit/app.js';

it('keeps the order of a burst while a handler changes over to direct calls', async () => {
  const seen: number[] = [];
  const app = await startJobs('mqtt', (n) => seen.push(n));
  await Promise.all([1, 2, 3].map((n) => app.mqtt.publish('jobs', n)));
  await Promise.all([4, 5].map((n) => app.mqtt.publish('jobs', n)));
  expect(seen).toEqual([1, 2, 3, 4, 5]);
});
