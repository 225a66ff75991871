import type { Driver, DriverHost } from '../core/driver.js';
import type { ModuleContext } from '../nest/outcomes-app.js';
import { OutcomeServer } from '../nest/server.js';
import { factoryOf } from '../store/options.js';
import { connectorOf } from './client/connector.js';
import { PubSubDriver } from './consumer/driver.js';
import {
  checkPubSubOptions,
  type PubSubHandlerOptions,
  type PubSubHandlerSettings,
  type PubSubOptions,
  type PubSubSettings,
} from './options.js';
import type { PubSubDelivery } from './pubsub.delivery.js';
import { pubSubTransport } from './transport.js';

/** The Nest strategy that consumes Pub/Sub subscriptions. `unwrap()` gives Google's `PubSub` client. */
export class PubSubServer extends OutcomeServer<PubSubDelivery, PubSubHandlerOptions, PubSubHandlerSettings> {
  private readonly settings: PubSubSettings;

  constructor(options: PubSubOptions = {}, context?: ModuleContext) {
    const settings = checkPubSubOptions(options, 'PubSubServer');
    super(pubSubTransport, options, settings, context);
    this.settings = settings;
  }

  protected createDriver(host: DriverHost<PubSubDelivery>): Driver<PubSubHandlerSettings, PubSubDelivery> {
    const { settings, runtime } = this;
    const store = settings.retryStore && { newStore: factoryOf(settings.retryStore, runtime), limits: settings };
    return new PubSubDriver(host, settings, connectorOf(runtime), store);
  }
}
