export { MqttEvent as Event, MqttPublisher as Publisher, MqttServer as Server } from 'nestjs-outcomes/mqtt';
import { MqttModule } from 'nestjs-outcomes/mqtt';

export const kind = 'mqtt';
export const localOptions = { pubsub: false };
export const brokerModule = MqttModule.forRootAsync({
  useFactory: () => ({ url: process.env.BROKER_ADDRESS ?? 'mqtt://127.0.0.1:1', clientId: 'svc' }),
});
