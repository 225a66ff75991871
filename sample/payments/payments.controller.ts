import { Controller } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { HandlerOutcome } from 'nestjs-outcomes';
import { PubSubEvent } from 'nestjs-outcomes/pubsub';
import { Delays } from '../delays.js';
import { Bank, type Payment } from './bank.js';

@Controller()
export class PaymentsController {
  constructor(
    private readonly bank: Bank,
    private readonly delays: Delays,
  ) {}

  @PubSubEvent('payments-workers', { createWithTopic: 'payments' })
  async reconcile(@Payload() payment: Payment): Promise<HandlerOutcome> {
    return (await this.bank.hasSettled(payment))
      ? HandlerOutcome.ack()
      : HandlerOutcome.retryAfter(this.delays.payment);
  }
}
