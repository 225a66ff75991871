import type { DynamicModule, Type } from '@nestjs/common';
import type { CustomTransportStrategy } from '@nestjs/microservices';
import type { MqttOptions, MqttServer } from 'nestjs-outcomes/mqtt';
import type { PubSubOptions } from 'nestjs-outcomes/pubsub';
import type { Transport } from '../checker.js';
import { PROJECT, SUBSCRIPTION, TOPIC } from './settings.js';

export type Server = CustomTransportStrategy & Pick<MqttServer, 'health'>;

export interface Wiring {
  readonly module: DynamicModule;
  readonly serverType: Type<Server>;
  readonly OnJob: MethodDecorator;
}

/** Loads only the transport that the app uses, as processes start many times in a run. */
export async function wire(
  transport: Transport,
  options: { mqtt: MqttOptions; pubsub?: PubSubOptions },
): Promise<Wiring> {
  if (transport === 'mqtt') {
    const { MqttEvent, MqttModule, MqttServer } = await import('nestjs-outcomes/mqtt');
    return { module: MqttModule.forRoot(options.mqtt), serverType: MqttServer, OnJob: MqttEvent(TOPIC) };
  }
  const { PubSubEvent, PubSubModule, PubSubServer } = await import('nestjs-outcomes/pubsub');
  const module = PubSubModule.forRoot({ projectId: PROJECT, ...options.pubsub });
  return { module, serverType: PubSubServer, OnJob: PubSubEvent(SUBSCRIPTION) };
}
