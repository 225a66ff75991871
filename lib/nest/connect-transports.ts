import type { INestApplication, INestMicroservice } from '@nestjs/common';
import { connectWithoutHandlers, registerHandlers } from './internals.js';
import { outcomesAppOf } from './outcomes-app.js';

/**
 * Connects each server that has handlers to a hybrid app, for `app.startAllMicroservices()` to start. The handlers get
 * the global pipes, guards, interceptors and filters that the app has once it has started. A server with none starts when
 * `subscribe` gives it one.
 */
export function connectTransports(app: INestApplication): INestMicroservice[] {
  const outcomes = outcomesAppOf(app, 'connectTransports');
  const microservices: INestMicroservice[] = [];
  for (const server of outcomes.servers) {
    outcomes.checkHandlers(server);
    if (server.isInUse) continue;
    if (!server.hasHandlers && !outcomes.hasHandlersFor(server)) {
      outcomes.startOnDemand(server);
      continue;
    }
    const microservice = connectWithoutHandlers(app, server);
    server.connected(() => registerHandlers(microservice));
    microservices.push(microservice);
  }
  return microservices;
}
