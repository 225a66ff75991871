import { Controller } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { HandlerOutcome } from 'nestjs-outcomes';
import { PubSubEvent } from 'nestjs-outcomes/pubsub';
import { Billing, type Invoice } from './billing.js';

@Controller()
export class InvoicesController {
  constructor(private readonly billing: Billing) {}

  @PubSubEvent('invoices-workers', { createWithTopic: 'invoices', maxLease: '2h' })
  async send(@Payload() invoice: Invoice): Promise<HandlerOutcome> {
    const wait = await this.billing.timeUntilReady(invoice);
    return wait === undefined ? HandlerOutcome.ack() : HandlerOutcome.retryAfter(wait);
  }
}
