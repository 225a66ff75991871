// Our own retry path, which no peer has. Each message is retried once.
import { setTimeout as sleep } from 'node:timers/promises';
import { HandlerOutcome } from 'nestjs-outcomes';
import { lastValueFrom } from 'rxjs';
import { appModule, job, listen, memoryInUse, meter, ready, report, strategyOf } from './common.js';
import { retryStoreAt } from './retry-store.js';

const { count, patterns } = job;

async function start(handle) {
  if (job.broker === 'pubsub') {
    const { PubSubModule, PubSubServer } = await import('nestjs-outcomes/pubsub');
    const module = PubSubModule.forRoot({ projectId: 'bench', extraHeld: count, createWithTopic: job.createWithTopic });
    return (await listen(appModule(patterns, handle, [module]), strategyOf(PubSubServer))).get(PubSubServer);
  }
  const { MqttModule, MqttServer } = await import('nestjs-outcomes/mqtt');
  const retryStore = (await retryStoreAt(job.storeUrl)) ?? job.store;
  const module = MqttModule.forRoot({ url: job.url, clientId: `bench-${process.pid}`, retryStore });
  return (await listen(appModule(patterns, handle, [module]), strategyOf(MqttServer))).get(MqttServer);
}

async function publisherOf() {
  const { MqttPublisher } = await import('nestjs-outcomes/mqtt');
  const { PubSubPublisher } = await import('nestjs-outcomes/pubsub');
  return job.url ? new MqttPublisher({ url: job.url }) : new PubSubPublisher({ projectId: 'bench' });
}

function percentiles(samples) {
  const sorted = Float64Array.from(samples).sort();
  return { min: sorted[0], p50: sorted[Math.floor(count * 0.5)], p99: sorted[Math.floor(count * 0.99)] };
}

const measures = {
  async cost() {
    const tick = meter();
    await start((_, { attempt }) => (attempt === 1 ? HandlerOutcome.retryAfter(20) : tick()));
    if (job.broker !== 'pubsub') return;
    const publisher = await publisherOf();
    for (let sent = 0; sent < job.warmUp + count; sent++) publisher.emit(patterns[0], job.payload);
  },

  async memory() {
    // The first tenth warms up, so that compiled code and buffers are not counted as the retries' own.
    let before;
    let seen = 0;
    const warmUp = count / 10;
    const server = await start(() => {
      if (++seen === warmUp) before = memoryInUse();
      return HandlerOutcome.retryAfter('50m');
    });
    void (async () => {
      while (server.health().handlers[patterns[0]].waiting < count) await sleep(100);
      await sleep(3000);
      report({ bytes: (memoryInUse() - before) / (count - warmUp) });
    })();
  },

  /** All wait at once, and then fall due at an even rate. */
  async lateness() {
    const firstDue = Date.now() + job.fillTime;
    const dueAt = ({ seq }) => firstDue + Math.floor(((seq % 1e8) / job.perSecond) * 1000);
    const late = [];
    await start((payload, { attempt }) => {
      if (attempt === 1 && Date.now() > firstDue) throw new Error('Retries fell due before all were waiting.');
      if (attempt === 1) return HandlerOutcome.retryAfter(dueAt(payload) - Date.now());
      if (late.push(Date.now() - dueAt(payload)) === count) report(percentiles(late));
    });
  },

  /** From our publisher's call to our handler, one message at a time. */
  async latency() {
    let arrived;
    await start(() => arrived(performance.now()));
    const publisher = await publisherOf();
    const times = [];
    while (times.length < count + job.warmUp) {
      const sentAt = performance.now();
      const arrival = new Promise((resolve) => (arrived = resolve));
      await lastValueFrom(publisher.emit(patterns[0], job.payload));
      const arrivedAt = await arrival;
      times.push(arrivedAt - sentAt);
      await sleep(20);
    }
    report(percentiles(times.slice(job.warmUp)));
  },
};

await measures[job.measure]();
ready();
