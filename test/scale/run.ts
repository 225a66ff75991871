// Outages and backlogs at full size, on the built package under a heap of 256 MB. An argument picks trials by name.
import { INSTALLED_DATABASES, startDatabase } from '../support/databases.js';
import { startMosquitto } from '../support/mosquitto.js';
import { Fleet } from '../store/fleet.js';
import { type Stage, TRIALS } from './trials.js';

const NODE_OPTIONS = ['--max-old-space-size=256', '--expose-gc'];
const wanted = new RegExp(process.argv[2] ?? '');

for (const { name, stores, broker: config = [], run } of TRIALS) {
  for (const store of stores) {
    const title = `${name}, ${store}`;
    if (!wanted.test(title)) continue;
    if (store !== 'retained' && !INSTALLED_DATABASES.includes(store)) {
      console.log(`SKIPPED: ${title}: it is not installed`);
      continue;
    }
    const broker = await startMosquitto({ recent: true, config });
    const database = store === 'retained' ? undefined : await startDatabase(store);
    const options = { url: broker.url, clientId: 'svc' };
    const fleet = new Fleet({ transport: 'mqtt', storeUrl: database?.url, options }, NODE_OPTIONS);
    const startedAt = Date.now();
    try {
      const figures = await run({ broker, database, fleet } satisfies Stage);
      console.log(`passed: ${title} (${Math.round((Date.now() - startedAt) / 1000)} s)\n  ${figures}`);
    } catch (error) {
      console.log(`FAILED: ${title}\n  ${(error as Error).message}`);
      process.exitCode = 1;
    } finally {
      await fleet.end();
      await Promise.all([broker.kill(), database?.stop()]);
    }
  }
}
