import { until } from '../support/wait.js';
import { AppProcess, HANG } from './app-process.js';
import type { StoppingSettings } from './app/settings.js';
import { startLocalMqtt } from './brokers/mqtt.js';
import { startLocalPubSub } from './brokers/pubsub.js';

const JOBS = 5;

describe.each([
  { transport: 'mqtt', startBroker: startLocalMqtt },
  { transport: 'pubsub', startBroker: startLocalPubSub },
] as const)('an app on $transport, with handlers running', ({ transport, startBroker }) => {
  let broker: Awaited<ReturnType<typeof startBroker>>;
  let app: AppProcess;

  async function startJobs(isHybrid: boolean): Promise<void> {
    broker = await startBroker();
    const settings: StoppingSettings = { transport, brokerPort: broker.port, isHybrid };
    app = new AppProcess('./app/stopping.ts', settings, { PUBSUB_EMULATOR_HOST: `127.0.0.1:${broker.port}` });
    await app.waitUntil('listen', () => app.heard.includes('listening'));
    await broker.publish(Array.from({ length: JOBS }, () => Buffer.from('{}')));
    await app.waitUntil('run the jobs', () => app.heard.filter((word) => word === 'running').length === JOBS);
  }

  afterEach(async () => {
    await app.end('SIGKILL');
    await broker.close();
  });

  it.each(['standalone', 'hybrid'])(
    'finishes and acknowledges them on SIGTERM before any provider is destroyed: %s',
    async (form) => {
      await startJobs(form === 'hybrid');

      await app.end('SIGTERM');

      await until(() => app.output.includes('destroyed'));
      expect(app.output).toContain(`destroyed with ${JOBS} finished`);
      expect(app.ending).toBe('SIGKILL');
      expect(await broker.unacknowledged()).toBe(0);
    },
    2 * HANG,
  );

  it(
    'leaves their messages with the broker on SIGKILL',
    async () => {
      await startJobs(false);

      await app.end('SIGKILL');

      expect(await broker.unacknowledged()).toBe(JOBS);
    },
    2 * HANG,
  );
});
