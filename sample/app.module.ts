import { Module } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { MqttModule } from 'nestjs-outcomes/mqtt';
import { PubSubModule } from 'nestjs-outcomes/pubsub';
import { Delays } from './delays.js';
import { HealthController } from './health.controller.js';
import { Billing } from './invoices/billing.js';
import { InvoicesController } from './invoices/invoices.controller.js';
import { MetersController } from './meters/meters.controller.js';
import { Readings } from './meters/readings.js';
import { Bank } from './payments/bank.js';
import { PaymentsController } from './payments/payments.controller.js';

@Module({
  imports: [
    PubSubModule.forRootAsync({ useFactory: () => ({ projectId: process.env.GOOGLE_CLOUD_PROJECT ?? 'sample' }) }),
    MqttModule.forRootAsync({
      useFactory: () => ({ url: process.env.MQTT_URL ?? 'mqtt://127.0.0.1:1883', clientId: 'sample-0' }),
    }),
    TerminusModule,
  ],
  controllers: [PaymentsController, InvoicesController, MetersController, HealthController],
  providers: [Bank, Billing, Readings, Delays],
})
export class AppModule {}
