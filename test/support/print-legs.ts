import { findEmulator } from './emulator.js';
import { findMosquitto } from './mosquitto.js';
import { findPostgres } from './postgres.js';
import { findRedis } from './redis.js';

const legs: [name: string, found: unknown, fix: string][] = [
  ['the local brokers', true, ''],
  ['Mosquitto', findMosquitto(), 'install mosquitto'],
  ['a recent Mosquitto', findMosquitto()?.recent, 'set MOSQUITTO_RECENT to 2.0.20 or later'],
  ["Google's emulator", findEmulator(), 'install Java, and run gcloud components install pubsub-emulator'],
  ['Redis', findRedis(), 'install redis-server'],
  ['PostgreSQL', findPostgres(), 'install postgresql'],
];
console.log('\nLegs:');
for (const [name, found, fix] of legs) console.log(found ? `  ran      ${name}` : `  SKIPPED  ${name}: ${fix}`);
