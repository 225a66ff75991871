import { HandlerOutcome } from 'nestjs-outcomes';
import { MemoryMqtt } from '../../lib/testing/mqtt/memory-mqtt.js';
import { PausedClock } from '../../lib/testing/paused-clock.js';
import { MemoryPubSub } from '../../lib/testing/pubsub/memory-pubsub.js';
import { Service } from '../mqtt/consumer/support/service.js';
import { startConsumer } from '../pubsub/consumer/harness.js';

class SteppingClock extends PausedClock {
  step = 0;

  override now(): number {
    return super.now() + this.step;
  }
}

const handle = (delay: number, { attempt }: { attempt: number }) => attempt === 1 && HandlerOutcome.retryAfter(delay);

async function onMqtt(clock: PausedClock) {
  const broker = new MemoryMqtt(clock);
  const runtime = { clock, connectors: { mqtt: broker.connector, pubsub: undefined } };
  const { app, seen } = await Service.create(
    { url: 'mqtt://127.0.0.1:1', clientId: 'svc' },
    { jobs: handle },
    { runtime },
  );
  await app.listen();
  return { app, seen, send: (payload: Buffer) => broker.publish({ topic: 'jobs', payload }) };
}

async function onPubSub(clock: PausedClock) {
  const broker = new MemoryPubSub(clock);
  broker.createSubscription({ name: 'jobs', topic: 'jobs' });
  const runtime = { clock, connectors: { mqtt: undefined, pubsub: broker.connector } };
  const { app, seen } = await startConsumer([['jobs', handle as never]], {}, runtime);
  return { app, seen, send: (data: Buffer) => broker.publish('jobs', { data }) };
}

describe.each([
  ['MQTT', onMqtt],
  ['Pub/Sub', onPubSub],
])('on %s', (_, start) => {
  it.each([60_000, -60_000])('a step of the wall clock by %i ms moves no retry', async (step) => {
    const clock = new SteppingClock();
    const { app, seen, send } = await start(clock);
    for (const delay of [5000, 40_000]) send(Buffer.from(String(delay)));
    await clock.advance(1000);
    clock.step = step;
    await clock.advance(38_999);
    expect(seen).toHaveLength(3);
    await clock.advance(1);
    expect(seen).toHaveLength(4);
    await app.close();
  });
});
