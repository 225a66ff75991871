import fc from 'fast-check';
import { splitIntoRequests } from '../../../lib/pubsub/consumer/acker.js';
import { Flow, type Grant } from '../../../lib/pubsub/consumer/flow.js';

it('never lets streams bring more than the limits, whatever is held, settled or closed', () => {
  const limits = fc.record({
    maxOutstanding: fc.integer({ min: 1, max: 12 }),
    extraHeld: fc.nat(12),
    streams: fc.integer({ min: 1, max: 4 }),
  });
  const steps = fc.array(fc.tuple(fc.constantFrom('send', 'send', 'hold', 'settle', 'close'), fc.nat()), {
    minLength: 100,
    maxLength: 300,
  });
  const property = fc.property(limits, steps, (limit, actions) => {
    const flow = new Flow({ ...limit, maxOutstandingBytes: 1e9 });
    const grants: Grant[] = [];
    const leases: { grant: Grant; isHeld: boolean }[] = [];
    const count = (sign: 1 | -1, { grant, isHeld }: (typeof leases)[number]): void =>
      [grant, flow.total].forEach((tally) => tally.add(sign, 1, isHeld));
    return actions.every(([action, pick]) => {
      for (let next; (next = flow.grant());) grants.push(next);
      const grant = grants[pick % grants.length];
      if (action === 'close' && grant) flow.revoke(grants.splice(pick % grants.length, 1)[0]);
      if (action === 'send' && grant && !grant.isFull) count(1, (leases[leases.length] = { grant, isHeld: false }));
      if ((action === 'hold' || action === 'settle') && leases.length > 0) {
        const [lease] = leases.splice(pick % leases.length, 1);
        count(-1, lease);
        if (action === 'hold') count(1, (leases[leases.length] = { ...lease, isHeld: true }));
      }
      return leases.length <= flow.capacity && leases.filter(({ isHeld }) => !isHeld).length <= limit.maxOutstanding;
    });
  });
  expect(fc.check(property, { seed: 7, numRuns: 300 }).counterexample).toBeNull();
});

it('splits ack ids into requests of at most 512 KiB, and loses none', () => {
  const property = fc.property(fc.nat(8000), fc.integer({ min: 1, max: 600 }), (count, length) => {
    const requests = splitIntoRequests(Array<string>(count).fill('x'.repeat(length)), String);
    expect(requests.flat()).toHaveLength(count);
    for (const ids of requests) expect(ids.length * (length + 3)).toBeLessThan(512 * 1024);
  });
  fc.assert(property, { seed: 7 });
});
