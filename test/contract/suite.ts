import type { Broker } from './brokers.js';
import { type Contract, type Harness, startApp } from './harness.js';
import { lifecycleContract } from './lifecycle.contract.js';
import { messagesContract } from './messages.contract.js';
import { outcomesContract } from './outcomes.contract.js';
import { pipelineContract } from './pipeline.contract.js';

/** What every broker must do, seen through a real Nest app. */
export function contractSuite(name: string, startBroker: (() => Promise<Broker>) | undefined) {
  (startBroker ? describe : describe.skip)(name, () => {
    let broker: Broker;
    const apps: Harness[] = [];
    beforeAll(async () => void (broker = await startBroker!()), 90_000);
    afterEach(() => Promise.all(apps.splice(0).map(({ app }) => app.close())));
    afterAll(() => broker.stop());

    const contract: Contract = {
      broker: () => broker,
      async start(setup, address) {
        const harness = await startApp(broker, setup, address);
        apps.push(harness);
        return harness;
      },
    };
    describe('outcomes, with no interceptor', () => outcomesContract(contract, false));
    describe('outcomes, under an interceptor', () => outcomesContract(contract, true));
    describe('enhancers', () => pipelineContract(contract));
    describe('messages', () => messagesContract(contract));
    describe('life cycle', () => lifecycleContract(contract));
  });
}
