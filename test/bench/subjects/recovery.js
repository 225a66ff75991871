// Parks `count` retries and is killed; or, as the next process, times their recovery.
import { setTimeout as sleep } from 'node:timers/promises';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttModule, MqttServer } from 'nestjs-outcomes/mqtt';
import { appModule, job, listen, memoryInUse, ready, report, strategyOf } from './common.js';
import { retryStoreAt } from './retry-store.js';

const retryStore = (await retryStoreAt(job.storeUrl)) ?? 'retained';
const module = MqttModule.forRoot({ url: job.url, clientId: 'bench', retryStore });
const before = memoryInUse();
const startedAt = performance.now();
let runs = 0;
const handle = () => (runs++, HandlerOutcome.retryAfter('50m'));
const server = (await listen(appModule(job.patterns, handle, [module]), strategyOf(MqttServer))).get(MqttServer);
ready();
while (server.health().handlers[job.patterns[0]].waiting < job.count) await sleep(5);
const seconds = (performance.now() - startedAt) / 1000;

if (job.phase === 'park') {
  // Long enough for the last acknowledgements, so that the next process has only the store to go by.
  await sleep(500);
  process.send({ result: {} }, () => process.kill(process.pid, 'SIGKILL'));
} else if (runs > 0) throw new Error(`${runs} messages came again from the broker, not from the store.`);
else report({ seconds, megabytes: (memoryInUse() - before) / 2 ** 20 });
