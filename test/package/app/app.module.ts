import { readdir } from 'node:fs/promises';
import { Controller, Injectable, Module } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { Delivery, HandlerOutcome } from 'nestjs-outcomes';
import { brokerModule, Event } from './broker.js';

@Injectable()
export class Stock {
  async has(attempt: number): Promise<boolean> {
    await readdir('.');
    return attempt > 1;
  }
}

@Controller()
export class Orders {
  constructor(private readonly stock: Stock) {}

  @Event('orders')
  async ship(@Payload() order: { wait: string }, @Ctx() delivery: Delivery): Promise<HandlerOutcome> {
    return (await this.stock.has(delivery.attempt)) ? HandlerOutcome.ack() : HandlerOutcome.retryAfter(order.wait);
  }
}

@Module({ imports: [brokerModule], controllers: [Orders], providers: [Stock] })
export class AppModule {}
