import type { Headers } from '../core/delivery.js';
import type { Pattern } from '../core/pattern.js';
import type { RecordedPublish } from './records.js';

export interface WaitOption {
  /** `false` leaves running handlers running, which is how to test a timeout or a crash in mid-handler. */
  wait?: boolean;
}

/** Resolves when what a test's publish caused has settled. */
export type AfterPublish = (options: WaitOption) => Promise<void>;

/** What a test can do to either broker. */
interface TestBroker<Options, Published> {
  /** Text and bytes go as they are, anything else as JSON. Resolves when all that it caused has settled or is waiting. */
  publish(topic: Pattern, data: unknown, options?: Options & WaitOption): Promise<void>;
  /** What the test and the app have published there so far. */
  published(topic: string): (RecordedPublish & Published)[];
  /** Refuses the app's next publish, or its next to `topic`. */
  failNextPublish(topic?: string): void;
  /** Cuts the app's connections. It reconnects as the clock advances. */
  dropConnections(): void;
  /** Delivers the next message twice. */
  duplicateNext(): void;
}

export type TestPubSub = TestBroker<
  { headers?: Record<string, string>; orderingKey?: string },
  { orderingKey?: string }
>;

export interface TestMqtt extends TestBroker<
  { headers?: Headers; qos?: 0 | 1 | 2; retain?: boolean },
  { qos: 0 | 1 | 2; retain: boolean }
> {
  /** The broker at this address, for an app that connects to several. */
  at(url: string): TestMqtt;
}
