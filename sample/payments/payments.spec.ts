import { Test } from '@nestjs/testing';
import { HandlerOutcome } from 'nestjs-outcomes';
import { TestApp } from 'nestjs-outcomes/testing';
import { AppModule } from '../app.module.js';
import { Bank } from './bank.js';

describe('payments', () => {
  let app: TestApp;
  let settled: boolean;

  beforeEach(async () => {
    settled = false;
    const bank = { hasSettled: async () => settled };
    app = await TestApp.start(
      Test.createTestingModule({ imports: [AppModule] })
        .overrideProvider(Bank)
        .useValue(bank),
    );
  });
  afterEach(() => app.close());

  it('asks the bank again after 30 s, and no sooner', async () => {
    await app.pubsub.publish('payments', { id: 'pay-1' });
    settled = true;

    await app.advance('29.999s');
    expect(app.deliveries('payments-workers')).toHaveLength(1);

    await app.advance('1ms');
    expect(app.deliveries('payments-workers')).toMatchObject([
      { payload: { id: 'pay-1' }, attempt: 1, outcome: HandlerOutcome.retryAfter('30s') },
      { payload: { id: 'pay-1' }, attempt: 2, outcome: HandlerOutcome.ack() },
    ]);
  });

  it('keeps a waiting payment through a crash', async () => {
    await app.pubsub.publish('payments', { id: 'pay-1' });
    settled = true;

    await app.restart({ crash: true });
    await app.advance('1m');

    expect(app.deliveries('payments-workers').at(-1)?.outcome).toEqual(HandlerOutcome.ack());
  });
});
