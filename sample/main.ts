import { NestFactory } from '@nestjs/core';
import { connectTransports } from 'nestjs-outcomes';
import { MqttServer } from 'nestjs-outcomes/mqtt';
import { PubSubServer } from 'nestjs-outcomes/pubsub';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import { AppModule } from './app.module.js';
import { Delays } from './delays.js';
import { tellStories } from './stories.js';
import { print, printSettled } from './timeline.js';

const { env } = process;
const staysUp = process.argv.includes('--serve');

const local = await startLocalBrokers({ mqtt: !env.MQTT_URL, pubsub: !env.PUBSUB_EMULATOR_HOST });
env.MQTT_URL ||= local.mqttUrl;
env.PUBSUB_EMULATOR_HOST ||= local.pubsubHost;

const app = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
Object.assign(app.get(Delays), { payment: '1500ms', reading: '1s' });
connectTransports(app);
for (const server of [app.get(PubSubServer), app.get(MqttServer)]) {
  server.on('settled', printSettled);
  server.on('error', (error) => print(error.name, error.message));
}

try {
  await app.startAllMicroservices();
  await app.listen(env.PORT ?? (staysUp ? 3000 : 0), '127.0.0.1');
  console.log(`MQTT     ${new URL(env.MQTT_URL as string).host}`);
  console.log(`Pub/Sub  ${env.PUBSUB_EMULATOR_HOST}`);
  console.log(`Health   ${await app.getUrl()}/health`);
  if (staysUp) await new Promise((stop) => process.once('SIGINT', stop).once('SIGTERM', stop));
  else await tellStories(app);
} finally {
  await app.close();
  await local.close();
}
