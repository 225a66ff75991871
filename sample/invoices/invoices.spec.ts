import { Test } from '@nestjs/testing';
import { TestApp } from 'nestjs-outcomes/testing';
import { AppModule } from '../app.module.js';

describe('invoices', () => {
  let app: TestApp;

  beforeEach(async () => {
    app = await TestApp.start(Test.createTestingModule({ imports: [AppModule] }));
  });
  afterEach(() => app.close());

  it('come back after 90 minutes, inside the maxLease of 2 hours', async () => {
    await app.pubsub.publish('invoices', { id: 'inv-1', readyIn: '90m' });
    expect(app.waiting()).toEqual([{ handler: 'invoices-workers', attempt: 2, dueIn: 90 * 60_000 }]);

    await app.advance(90 * 60_000 - 1);
    expect(app.deliveries('invoices-workers')).toHaveLength(1);

    await app.advance(1);
    expect(app.deliveries('invoices-workers')).toHaveLength(2);
  });

  it('come back at once when the delay is beyond maxLease', async () => {
    await app.pubsub.publish('invoices', { id: 'inv-2', readyIn: '3h' });

    expect(app.deliveries('invoices-workers')).toHaveLength(2);
    expect(app.errors()).toMatchObject([{ name: 'DelayBeyondLeaseError', handler: 'invoices-workers' }]);
  });
});
