// An app whose database stops under traffic. It prints what was saved. Under jest, nestjs-cls cannot load Nest 12.
import { type CallHandler, Controller, type ExecutionContext, Inject, Injectable, Module } from '@nestjs/common';
import { APP_FILTER, APP_INTERCEPTOR, NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import { SentryGlobalFilter, SentryModule } from '@sentry/nestjs/setup';
import { ClsModule, ClsService } from 'nestjs-cls';
import { connectTransports, type OutcomesError } from 'nestjs-outcomes';
import { MqttEvent, MqttModule, MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { PubSubEvent, PubSubModule, PubSubPublisher, PubSubServer } from 'nestjs-outcomes/pubsub';
import { startLocalBrokers } from 'nestjs-outcomes/testing';
import pg from 'pg';
import { from, lastValueFrom } from 'rxjs';
import { findMosquitto, startMosquitto } from '../support/mosquitto.js';
import { startPostgres } from '../support/postgres.js';
import { sleep, until } from '../support/wait.js';

const MESSAGES = 1000;
const OUTAGE = 10_000;
const backoff = { initial: 500, max: 2000 };

@Injectable()
class Transaction {
  constructor(
    @Inject('pool') private readonly pool: pg.Pool,
    private readonly cls: ClsService,
  ) {}

  intercept(_: ExecutionContext, next: CallHandler) {
    return from(this.around(next));
  }

  private async around(next: CallHandler) {
    if (this.cls.get('transaction')) throw new Error("inherited another message's transaction");
    const client = await this.pool.connect();
    try {
      await client.query('BEGIN');
      this.cls.set('transaction', client);
      const result = await lastValueFrom(next.handle());
      await client.query('COMMIT');
      client.release();
      return result;
    } catch (error) {
      client.release(true);
      throw error;
    }
  }
}

@Controller()
class Orders {
  constructor(private readonly cls: ClsService) {}

  @MqttEvent('orders', { backoff })
  fromMqtt(@Payload() order: number, @Ctx() { attempt }: any) {
    return this.save('mqtt', order, attempt);
  }

  @PubSubEvent('orders', { backoff, createWithTopic: 'orders' })
  fromPubSub(@Payload() order: number, @Ctx() { attempt }: any) {
    return this.save('pubsub', order, attempt);
  }

  private async save(...row: unknown[]) {
    await this.cls.get('transaction').query('INSERT INTO orders VALUES ($1, $2, $3)', row);
    // Leaves transactions open when the database stops, so that commits fail as well as begins.
    await sleep(20);
  }
}

const filters = process.argv[2] === 'async' ? [{ catch: async () => undefined }] : [];
const cleanUps: (() => unknown)[] = [];
try {
  const database = await startPostgres();
  cleanUps.push(database.remove);
  const local = await startLocalBrokers();
  cleanUps.push(() => local.close());
  const mosquitto = findMosquitto() && (await startMosquitto());
  cleanUps.push(() => mosquitto?.kill());
  const pool = new pg.Pool({ connectionString: database.url });
  pool.on('error', () => undefined).on('connect', (client) => client.on('error', () => undefined));
  cleanUps.push(() => pool.end());
  await pool.query('CREATE TABLE orders (broker text, id int, attempt int)');

  @Module({
    imports: [
      SentryModule.forRoot(),
      ClsModule.forRoot({ global: true, guard: { mount: true } }),
      MqttModule.forRoot({ url: mosquitto?.url ?? local.mqttUrl, clientId: 'orders' }),
      PubSubModule.forRoot({ projectId: 'shop', apiEndpoint: local.pubsubHost }),
    ],
    controllers: [Orders],
    providers: [
      { provide: 'pool', useValue: pool },
      { provide: APP_FILTER, useClass: SentryGlobalFilter },
      { provide: APP_INTERCEPTOR, useClass: Transaction },
    ],
  })
  class AppModule {}
  const app = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
  cleanUps.push(() => app.close());
  app.useGlobalFilters(...filters);
  connectTransports(app);
  const errors: OutcomesError[] = [];
  for (const server of [app.get(MqttServer), app.get(PubSubServer)]) server.on('error', (error) => errors.push(error));
  await app.startAllMicroservices();
  await app.init();

  const publish = async (start: number, end: number) => {
    for (let id = start; id < end; id++) {
      await Promise.all([app.get(MqttPublisher).publish('orders', id), app.get(PubSubPublisher).publish('orders', id)]);
    }
  };
  await publish(0, 300);
  await database.stop();
  await Promise.all([publish(300, 900), sleep(OUTAGE)]);
  await database.start();
  await publish(900, MESSAGES);

  const counts = async () =>
    (await pool.query('SELECT count(DISTINCT id)::int AS n FROM orders GROUP BY broker')).rows.map(({ n }) => n);
  await until(async () => String(await counts()) === `${MESSAGES},${MESSAGES}`, 60_000).catch(() => undefined);
  const retried = await pool.query('SELECT count(*)::int AS n FROM orders WHERE attempt > 1');
  const causes = [...new Set(errors.map(({ cause, message }) => (cause as Error)?.message ?? message))];
  console.log(JSON.stringify({ saved: await counts(), retried: retried.rows[0].n, causes }));
} finally {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
}
