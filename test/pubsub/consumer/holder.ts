// A process that holds each message of one subscription, and prints when it did.
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { HandlerOutcome } from 'nestjs-outcomes';
import { PubSubEvent, PubSubModule, PubSubServer } from 'nestjs-outcomes/pubsub';

const [subscription, delay] = process.argv.slice(2);

@Controller()
class Holder {
  @PubSubEvent(subscription, { ackExtension: '10s' })
  hold(): HandlerOutcome {
    console.log(Date.now());
    return HandlerOutcome.retryAfter(delay);
  }
}

@Module({ imports: [PubSubModule.forRoot({})], controllers: [Holder] })
class AppModule {}

const app = await NestFactory.createMicroservice(AppModule, {
  inject: [PubSubServer],
  useFactory: (strategy: PubSubServer) => ({ strategy }),
  logger: false,
});
app.enableShutdownHooks();
await app.listen();
