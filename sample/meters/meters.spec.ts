import { Test } from '@nestjs/testing';
import { HandlerOutcome, RETRY_COUNT_HEADER } from 'nestjs-outcomes';
import { TestApp } from 'nestjs-outcomes/testing';
import { AppModule } from '../app.module.js';
import { Readings, WriteTimeout } from './readings.js';

describe('meter readings', () => {
  let app: TestApp;
  let timeouts: number;

  beforeEach(async () => {
    const readings = {
      async write() {
        if (timeouts-- > 0) throw new WriteTimeout();
      },
    };
    const builder = Test.createTestingModule({ imports: [AppModule] });
    app = await TestApp.start(builder.overrideProvider(Readings).useValue(readings));
  });
  afterEach(() => app.close());

  it('are written again after 5 s, with their retry count', async () => {
    timeouts = 1;
    await app.mqtt.publish('meters/readings', { meter: 7, kwh: 41.5 });
    await app.advance('5s');

    expect(app.deliveries('meters/readings')[1]).toEqual({
      payload: { meter: 7, kwh: 41.5 },
      attempt: 2,
      headers: { [RETRY_COUNT_HEADER]: '1' },
      outcome: HandlerOutcome.ack(),
    });
  });

  it('become dead letters after five attempts', async () => {
    timeouts = Infinity;
    await app.mqtt.publish('meters/readings', { meter: 7, kwh: 41.5 });
    await app.advance('1m');

    expect(app.deliveries('meters/readings')).toHaveLength(5);
    expect(app.mqtt.published('dead/readings')).toMatchObject([{ payload: { meter: 7, kwh: 41.5 } }]);
    expect(app.deadLetters()).toMatchObject([{ handler: 'meters/readings', reason: 'maxAttempts (5) reached' }]);
  });
});
