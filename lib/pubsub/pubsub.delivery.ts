import { Delivery } from '../core/delivery.js';

/** What `@Ctx()` gives a Pub/Sub handler. */
export abstract class PubSubDelivery extends Delivery {
  /** The message id, which every attempt shares. */
  abstract readonly id: string;
  /** Short or full, as it was configured. */
  abstract readonly subscription: string;
  abstract readonly orderingKey: string | undefined;
  abstract readonly publishTime: Date;
  /** The message's attributes. */
  abstract override readonly headers: Readonly<Record<string, string>>;
}
