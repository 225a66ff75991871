import type { INestApplication } from '@nestjs/common';
import type { SettledEvent } from 'nestjs-outcomes';
import { MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { PubSubPublisher, PubSubServer } from 'nestjs-outcomes/pubsub';

const PATIENCE = 30_000;

/** Tells each story in turn: it publishes one message and waits until a handler has acknowledged it. */
export async function tellStories(app: INestApplication): Promise<void> {
  const pubsub = app.get(PubSubPublisher);
  const mqtt = app.get(MqttPublisher);
  let acked = (): void => undefined;
  const watch = ({ outcome }: SettledEvent): void => (outcome.kind === 'ack' ? acked() : undefined);
  app.get(PubSubServer).on('settled', watch);
  app.get(MqttServer).on('settled', watch);

  const tell = (title: string, publish: () => Promise<unknown>): Promise<void> =>
    new Promise((resolve, reject) => {
      console.log(`\n${title}`);
      acked = resolve;
      setTimeout(() => reject(new Error('The message was not acknowledged in time.')), PATIENCE).unref();
      publish().catch(reject);
    });

  await tell('Pub/Sub: a payment that the bank has not settled is held, and comes back later.', () =>
    pubsub.publish('payments', { id: 'pay-1' }),
  );
  await tell("Pub/Sub: an invoice that is not ready comes back inside the handler's maxLease of 2 h.", () =>
    pubsub.publish('invoices', { id: 'inv-1', readyIn: '2s' }),
  );
  await tell('Pub/Sub: a delay beyond maxLease is refused, and the invoice is back at once.', () =>
    pubsub.publish('invoices', { id: 'inv-2', readyIn: '3h' }),
  );
  await tell('MQTT: a reading whose write timed out is published again, with its retry count.', () =>
    mqtt.publish('meters/readings', { meter: 7, kwh: 41.5 }),
  );
}
