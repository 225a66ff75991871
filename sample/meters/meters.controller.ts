import { Controller } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttEvent } from 'nestjs-outcomes/mqtt';
import { Delays } from '../delays.js';
import { type Reading, Readings, WriteTimeout } from './readings.js';

@Controller()
export class MetersController {
  constructor(
    private readonly readings: Readings,
    private readonly delays: Delays,
  ) {}

  @MqttEvent('meters/readings', { maxAttempts: 5, deadLetterTopic: 'dead/readings' })
  async store(@Payload() reading: Reading): Promise<HandlerOutcome> {
    try {
      await this.readings.write(reading);
      return HandlerOutcome.ack();
    } catch (error) {
      if (error instanceof WriteTimeout) return HandlerOutcome.retryAfter(this.delays.reading);
      throw error;
    }
  }
}
