// A service in a process of its own, with every default but those that its job names. It takes orders over IPC.
import 'reflect-metadata';
import { openSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { HandlerOutcome } from 'nestjs-outcomes';
import { retryStoreAt } from '../support/retry-store.js';

const job = JSON.parse(process.argv[2]);
const journal = openSync(job.journal, 'a');
// Sampled, since the peak that the system reports starts at the parent's.
let peakRss = 0;
setInterval(() => (peakRss = Math.max(peakRss, process.memoryUsage.rss())), 20);
process.on('disconnect', () => process.exit(1));
process.on('message', (order) => {
  Object.assign(job, order);
  if (order.collects) globalThis.gc();
  const { heapUsed } = process.memoryUsage();
  process.send({ ...server.health().handlers.jobs, heapUsed, peakRss, codes });
});

/** Each run is one synchronous write, which SIGKILL cannot lose. */
async function handle({ seq }, { id, attempt }) {
  const note = (outcome) => writeSync(journal, `${JSON.stringify([outcome, seq, Date.now(), attempt, id])}\n`);
  if (job.work) await sleep(job.work);
  if (seq === job.poison) process.exit(7);
  if (job.fails) throw new Error('the database is away');
  if (attempt > 1 || !(job.dueAt ?? job.delay)) return void note('ack');
  note('retry');
  return HandlerOutcome.retryAfter(job.delay ?? Math.max(job.dueAt - Date.now(), 1));
}

const { MqttModule, MqttServer, PubSubModule, PubSubServer } = await import(`nestjs-outcomes/${job.transport}`);
const serverType = MqttServer ?? PubSubServer;
const retryStore = await retryStoreAt(job.storeUrl);
class AppModule {}
Module({ imports: [(MqttModule ?? PubSubModule).forRoot({ ...(retryStore && { retryStore }), ...job.options })] })(
  AppModule,
);

const app = await NestFactory.createMicroservice(AppModule, {
  inject: [serverType],
  useFactory: (strategy) => ({ strategy }),
  logger: ['fatal'],
});
const server = app.get(serverType);
const codes = {};
server.on('error', ({ code }) => (codes[code] = (codes[code] ?? 0) + 1));
server.on('deadLetter', ({ delivery, reason }) =>
  writeSync(
    journal,
    `${JSON.stringify(['dead', JSON.parse(delivery.body).seq, Date.now(), delivery.attempt, reason])}\n`,
  ),
);
await server.subscribe('jobs', job.buries ? () => HandlerOutcome.deadLetter('no') : handle);
await app.enableShutdownHooks().listen();
process.send({});
