import type { Driver, DriverHost } from '../core/driver.js';
import type { ModuleContext } from '../nest/outcomes-app.js';
import { OutcomeServer } from '../nest/server.js';
import { MqttDriver } from './driver.js';
import type { MqttDelivery } from './delivery.js';
import { checkMqttOptions, type MqttHandlerOptions, type MqttOptions } from './options.js';
import type { MqttHandlerSettings, MqttSettings } from './settings.js';
import { mqttTransport } from './transport.js';

/** The Nest strategy that consumes MQTT. `unwrap()` gives the mqtt.js client of the current connection. */
export class MqttServer extends OutcomeServer<MqttDelivery, MqttHandlerOptions, MqttHandlerSettings> {
  private readonly settings: MqttSettings;

  constructor(options: MqttOptions, context?: ModuleContext) {
    const settings = checkMqttOptions(options, context?.app.runtime);
    super(mqttTransport, options, settings, context);
    this.settings = settings;
  }

  protected createDriver(host: DriverHost<MqttDelivery>): Driver<MqttHandlerSettings, MqttDelivery> {
    return new MqttDriver(this.settings, host, this.runtime);
  }
}
