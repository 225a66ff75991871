import { Test } from '@nestjs/testing';
import { MqttModule } from 'nestjs-outcomes/mqtt';
import { TestApp } from 'nestjs-outcomes/testing';
import { appModule, job, report } from './common.js';

const times = [];
for (let round = 0; round < 10; round++) {
  const imports = [
    appModule(job.patterns, () => undefined, [MqttModule.forRoot({ url: 'mqtt://127.0.0.1:1', clientId: 'bench' })]),
  ];
  const startedAt = performance.now();
  const app = await TestApp.start(Test.createTestingModule({ imports }));
  times.push(performance.now() - startedAt);
  await app.close();
}
report({ first: times[0], later: times.slice(1).sort((a, b) => a - b)[4] });
