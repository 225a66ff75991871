import { Controller } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { Test } from '@nestjs/testing';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttEvent, MqttModule } from 'nestjs-outcomes/mqtt';
import { PubSubEvent, PubSubModule } from 'nestjs-outcomes/pubsub';
import { TestApp } from 'nestjs-outcomes/testing';

@Controller()
class Handlers {
  @MqttEvent('readings', { maxAttempts: 9, backoff: () => '7s' })
  reading() {
    throw new Error('down');
  }

  @PubSubEvent('payments')
  payment() {
    return HandlerOutcome.ack();
  }
}

it('takes overrides from ConfigService over the decorator, and the decorator over the module', async () => {
  const environment = {
    TOPIC: 'site/7/readings',
    ATTEMPTS: '2',
    SUBSCRIPTION: 'projects/other/subscriptions/pay-prod',
  };
  const imports = [
    await ConfigModule.forRoot({ isGlobal: true, ignoreEnvFile: true, load: [() => environment] }),
    MqttModule.forRootAsync({
      inject: [ConfigService],
      useFactory: (config: ConfigService) => ({
        url: 'mqtt://127.0.0.1:1',
        clientId: 'svc',
        backoff: () => '1h',
        deadLetterTopic: 'dead',
        handlers: {
          readings: { topic: config.get('TOPIC'), maxAttempts: config.get('ATTEMPTS'), backoff: config.get('UNSET') },
        },
      }),
    }),
    PubSubModule.forRootAsync({
      inject: [ConfigService],
      useFactory: (config: ConfigService) => ({
        projectId: 'mine',
        handlers: { payments: { subscription: config.get('SUBSCRIPTION') } },
      }),
    }),
  ];
  const builder = Test.createTestingModule({ imports, controllers: [Handlers] }).setLogger({
    log() {},
    warn() {},
    error() {},
  });
  const app = await TestApp.start(builder, {
    subscriptions: { [environment.SUBSCRIPTION]: { topic: 'projects/other/topics/pay' } },
  });

  await app.mqtt.publish('site/7/readings', 1);
  await app.pubsub.publish('projects/other/topics/pay', 1);
  await app.advance('7s');

  expect(app.deliveries('readings').map(({ outcome }) => outcome?.kind)).toEqual(['retry', 'deadLetter']);
  expect(app.mqtt.published('dead')).toHaveLength(1);
  expect(app.deliveries('payments')).toHaveLength(1);
  await app.close();
});
