import { Test } from '@nestjs/testing';
import { HandlerOutcome } from 'nestjs-outcomes';
import { TestApp } from 'nestjs-outcomes/testing';
import { AppModule } from './app.module.js';
import { kind } from './broker.js';

/** The same tests for each runner, which passes in its own fake timers. */
export function kitTests(timers: { useFakeTimers(): unknown; useRealTimers(): unknown }): void {
  const start = () => TestApp.start(Test.createTestingModule({ imports: [AppModule] }));

  describe.each(['real', 'fake'])('with %s timers', (mode) => {
    beforeEach(() => {
      if (mode === 'fake') timers.useFakeTimers();
    });
    afterEach(() => void timers.useRealTimers());

    it('retries on the paused clock, unseen by a second app', async () => {
      const [app, other] = await Promise.all([start(), start()]);
      await app[kind].publish('orders', { wait: '30s' });
      await other.advance('1h');
      await app.advance('29.999s');
      expect(app.deliveries('orders')).toHaveLength(1);
      await app.advance('1ms');
      expect(app.deliveries('orders').map(({ outcome }) => outcome)).toEqual([
        HandlerOutcome.retryAfter('30s'),
        HandlerOutcome.ack(),
      ]);
      expect(other.deliveries('orders')).toEqual([]);
      await Promise.all([app.close(), other.close()]);
    });
  });
}
