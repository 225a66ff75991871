import { Delivery } from '../core/delivery.js';

/** What `@Ctx()` gives a Pub/Sub handler. */
export abstract class PubSubDelivery extends Delivery {
  /** Pub/Sub's message id. A replayed dead letter has its original's. */
  abstract override readonly id: string;
  /** Short or full, as it was configured. */
  abstract readonly subscription: string;
  abstract readonly orderingKey: string | undefined;
  abstract readonly publishTime: Date;
  /** The message's attributes. */
  abstract override readonly headers: Readonly<Record<string, string>>;
}
