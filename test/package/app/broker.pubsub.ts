export { PubSubEvent as Event, PubSubPublisher as Publisher, PubSubServer as Server } from 'nestjs-outcomes/pubsub';
import { PubSubModule } from 'nestjs-outcomes/pubsub';

export const kind = 'pubsub';
export const localOptions = { mqtt: false };
export const brokerModule = PubSubModule.forRoot({ projectId: 'installed', createWithTopic: 'orders' });
