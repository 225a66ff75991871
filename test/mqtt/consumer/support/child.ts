import { HandlerOutcome } from 'nestjs-outcomes';
import { Service } from './service.js';

const [url, behaviour, delay] = process.argv.slice(2);

const service = await Service.create(
  { url, clientId: 'child' },
  {
    'meters/readings': (id: number, { attempt }) => {
      process.send?.({ id, attempt, at: Date.now() });
      if (behaviour === 'hang') return new Promise(() => undefined);
      return behaviour === 'retry' && attempt === 1 ? HandlerOutcome.retryAfter(Number(delay)) : HandlerOutcome.ack();
    },
  },
);
await service.app.listen();
setInterval(() => process.send?.({ waiting: service.server.waiting().length }), 50);
process.on('disconnect', () => process.exit());
