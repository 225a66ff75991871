import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { until } from '../support/wait.js';

/** Runs the command that is installed in `folder` against a service that runs here. */
export async function checkCommand(folder: string): Promise<void> {
  const local = await startLocalBrokers({ pubsub: false });
  const options = { url: local.mqttUrl, clientId: 'svc' };
  const command = async (...args: string[]) => {
    const all = [...args, '--url', local.mqttUrl, '--service', 'svc'];
    return (await promisify(execFile)('node_modules/.bin/nestjs-outcomes', all, { cwd: folder, timeout: 60_000 }))
      .stdout;
  };
  const server = new MqttServer(options);
  const publisher = new MqttPublisher(options);
  const attempts: number[] = [];
  let isShelved = false;
  server.on('deadLetter', () => (isShelved = true));
  await server.subscribe(
    'orders',
    (_, { attempt }) => attempts.push(attempt) === 1 && HandlerOutcome.deadLetter('no stock'),
  );
  try {
    await server.listen((error) => assert.ifError(error));
    await publisher.publish('orders', { id: 1 });
    await until(() => isShelved);
    assert.match(await command('dead', 'list', '--json'), /"reason": ?"no stock"/);
    await command('dead', 'replay', '--all');
    await until(() => attempts.length === 2);
    assert.deepEqual(attempts, [1, 1]);
  } finally {
    await Promise.all([server.close(), publisher.close()]);
    await local.close();
  }
}
