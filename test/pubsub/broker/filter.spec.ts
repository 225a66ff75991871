import fc from 'fast-check';
import { parseFilter } from '../../../lib/testing/pubsub/filter.js';

describe('a subscription filter', () => {
  it.each([
    ['attributes:kind', true],
    ['-attributes:kind', false],
    ['attributes.other != "x"', true],
    ['hasPrefix(attributes.kind, "ref") AND (attributes:other OR attributes."kind" = "\\x72efund")', true],
    ['attributes:constructor', false],
  ])('%s is %s of a refund', (filter, expected) => {
    expect(parseFilter(filter)({ kind: 'refund' })).toBe(expected);
  });

  it.each(['attributes:a AND attributes:b OR attributes:c', 'attributes.a = b', 'data = "x"', '(attributes:a'])(
    'refuses %s',
    (filter) => expect(() => parseFilter(filter)).toThrow(/^INVALID_ARGUMENT/),
  );

  it('compares any quoted text exactly', () => {
    const text = fc.string({ unit: 'binary', maxLength: 15 });
    const property = fc.property(text, text, (wanted, actual) => {
      const filter = parseFilter(`attributes.a = ${JSON.stringify(wanted)}`);
      expect([filter({ a: wanted }), filter({ a: actual })]).toEqual([true, wanted === actual]);
    });
    fc.assert(property, { seed: 1 });
  });
});
