import { finishesWithin } from '../../core/clock.js';
import type { DriverHost } from '../../core/driver.js';
import { OutcomesError } from '../../core/errors.js';
import type { MqttDelivery } from '../delivery.js';
import type { MqttSettings } from '../settings.js';
import type { ConsumerParts } from './parts.js';

const FLUSH_TIMEOUT = 5000;
/** In a cluster, a message may still be on its way to a session that has unsubscribed. */
const QUIET_TIME = 100;

/** Stops a consumer so that nothing is lost, and nothing that was finished comes again. */
export class Shutdown {
  /** For an ephemeral session: leaves its subscriptions, and works off what remains in it. */
  private emptying: Promise<unknown> | undefined;
  private isEmpty = false;

  constructor(
    private readonly parts: ConsumerParts,
    private readonly settings: MqttSettings,
    private readonly host: DriverHost<MqttDelivery>,
  ) {}

  /** `isRunning` is false where no handler has been let run, so that there is nothing to drain with. */
  async stopIntake(isRunning: boolean): Promise<void> {
    const { retries, pending, intake } = this.parts;
    retries.stop();
    pending.liftLimits();
    if (this.settings.session === 'persistent') return intake.stop();
    this.emptying = this.emptySession().then(
      (isEmpty) => (this.isEmpty = isEmpty),
      () => false,
    );
    // The other half is for running handlers. What has not begun by then is parked for the other replicas.
    if (isRunning) await finishesWithin(this.host.clock, this.settings.shutdownTimeout / 2, this.emptying);
  }

  async close(): Promise<void> {
    const { acks, connection, intake, retries, store, writes } = this.parts;
    retries.stop();
    writes.stopRepeating();
    const isFlushed = await finishesWithin(this.host.clock, FLUSH_TIMEOUT, this.flush());
    const endSession = this.isEmpty && isFlushed && writes.givenUp === 0;
    intake.stop();
    writes.close();
    acks.flush();
    if (!isFlushed || writes.givenUp > 0) {
      const text =
        'Not every outcome could be stored before the server closed. Those at QoS 1 will be delivered again.';
      this.host.report(new OutcomesError('SHUTDOWN_INCOMPLETE', text));
    }
    if (this.emptying && !endSession) {
      const text =
        `The ephemeral session of clientId '${this.settings.clientId}' could not be emptied, so it is left at the ` +
        `broker. Drain it with the nestjs-outcomes command, or start a replica under that id.`;
      this.host.report(new OutcomesError('SESSION_NOT_ENDED', text));
    }
    await Promise.all([connection.close({ endSession }), store.close()]);
  }

  private async flush(): Promise<void> {
    const { acks, deadLetters, writes } = this.parts;
    await deadLetters.flush();
    await writes.whenIdle();
    acks.unblock();
    await writes.whenIdle();
    if (!this.emptying) return;
    await this.emptying;
    await writes.whenIdle();
  }

  private async emptySession(): Promise<boolean> {
    const { acks, intake, subscriber } = this.parts;
    await subscriber.unsubscribeAll();
    for (;;) {
      if (!(await acks.whenEmpty())) return false;
      const { count } = intake;
      acks.flush();
      await new Promise<void>((resolve) => this.host.clock.linger(QUIET_TIME, resolve));
      // A round trip: what the acknowledgements made room for arrives before its answer.
      await subscriber.unsubscribeAll();
      if (intake.count === count) return true;
    }
  }
}
