import fc from 'fast-check';
import { CODECS, encodeBody, envelopePattern } from '../../lib/core/codec.js';

const decode = (body: string | Buffer, address = 'a/b', codec = CODECS.json) =>
  codec.decode(Buffer.from(body), { address, delivery: undefined as never });
/** As JSON carries it. From 1e21 on, a number is written with an exponent. */
const plain = (value: unknown) =>
  JSON.parse(JSON.stringify(value), (_, item) =>
    typeof item === 'number' && Math.abs(item) > Number.MAX_SAFE_INTEGER && Math.abs(item) < 1e21 ? String(item) : item,
  );

describe('the JSON codec', () => {
  const clean = { name: 'Zoë Ångström', city: '東京', note: 'مرحبا 🙂' };
  const text = JSON.stringify(clean, null, 2);

  it.each([
    ['a BOM', `\uFEFF${text}`],
    ['a NUL after it', `${text}\0`],
    ['a line end and NUL padding', `${text}\r\n\0\0\0`],
    ['CRLF', text.replaceAll('\n', '\r\n')],
    ['white space around it', `\r\n\t ${text} \r\n\r\n`],
    ['escapes', text.replace(/[^\0-\x7f]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)], // oxlint-disable-line no-control-regex
  ])('reads a body with %s like a clean one', (_, body) => expect(decode(body)).toEqual(clean));

  it.each(['', '\uFEFF', '\r\n', '  ', '\0'])('reads the empty body %j as undefined', (body) => {
    expect(decode(body)).toBeUndefined();
  });

  it.each([
    ['Latin-1', Buffer.from('{"name":"Zoë"}', 'latin1'), /not UTF-8.*codec: 'bytes'/],
    ['UTF-16', Buffer.from('\uFEFF{"a":1}', 'utf16le'), /not UTF-8.*codec: 'bytes'/],
    ['bare text', 'ON', /not valid JSON.*codec: 'text'/],
    ['a trailing comma', '{"a":1,}', /not valid JSON at position 7/],
    ['NaN', '{"t":NaN}', /at position 5 \(NaN is no JSON value\)/],
    ['-Infinity', '[1, -Infinity]', /at position 4 \(-Infinity is no JSON value\)/],
    ['a comment', '{"t":1 /* warm */}', /at position 7 \(invalid comment token\)/],
    ['a body that is cut off', '{"t":[1,2', /at position 9 \(close bracket expected\)/],
    ['a NUL inside', '{"t":\u00001}', /at position 5/],
    ['brackets without end', '['.repeat(500_000), /more than 1000 levels/],
  ])('refuses %s, and names the codec to set', (_, body, reason) => expect(() => decode(body)).toThrow(reason));

  it('gives a position for every text that is not JSON', () => {
    const edit = fc.tuple(fc.json(), fc.nat(), fc.nat(2), fc.string({ unit: 'binary-ascii', maxLength: 2 }));
    fc.assert(
      fc.property(edit, ([json, at, removed, added]) => {
        const cut = at % json.length;
        const text = json.slice(0, cut) + added + json.slice(cut + removed);
        try {
          decode(text);
        } catch (error: any) {
          expect(error.message).toMatch(/at position \d+ \(/);
        }
      }),
      { seed: 4, numRuns: 2000 },
    );
  });

  it.each([
    ['{"id":1790012345678901237}', { id: '1790012345678901237' }],
    ['[9007199254740991,9007199254740992,-9007199254740993]', [2 ** 53 - 1, '9007199254740992', '-9007199254740993']],
    ['[1790012345678901237.0,2.0]', ['1790012345678901237', 2]],
    ['18446744073709551615', '18446744073709551615'],
    [
      '[1e30,12345678901234567890.5,0.12345678901234567,1E+2]',
      [1e30, Number('12345678901234567890.5'), 0.12345678901234566, 100],
    ],
    [`[${'9'.repeat(400)}]`, ['9'.repeat(400)]],
  ])('gives an integer past 2^53 as its digits, in %#', (body, expected) => expect(decode(body)).toEqual(expected));

  it('changes nothing around such an integer', () => {
    const huge = fc.bigInt({ min: 2n ** 53n, max: 2n ** 80n });
    const tricky = fc
      .array(fc.constantFrom('"', '\\', ',', ':', '\u2028', '12345678901234567890'))
      .map((parts) => parts.join(''));
    fc.assert(
      fc.property(fc.dictionary(tricky, fc.oneof(tricky, fc.jsonValue())), huge, (around, id) => {
        const json = JSON.stringify(around);
        expect(decode(`[${json},${id},${json}]`)).toEqual([plain(around), String(id), plain(around)]);
      }),
      { seed: 5, numRuns: 300 },
    );
  });

  it('keeps the body out of its errors', () => {
    expect(() => decode('secret\nwords')).toThrow(
      expect.objectContaining({ message: expect.not.stringContaining('secret'), cause: undefined }),
    );
  });

  it('takes 1,000 levels of nesting and refuses more', () => {
    const nested = (depth: number) => `${'{"a":'.repeat(depth)}1${'}'.repeat(depth)}`;
    expect(decode(nested(1000))).toHaveProperty('a.a.a');
    expect(() => decode(nested(1001))).toThrow(/more than 1000 levels/);
    expect(() => decode('['.repeat(1001) + ']'.repeat(1001))).toThrow(/more than 1000 levels/);
    expect(() => decode('['.repeat(500_000) + ']'.repeat(500_000))).toThrow(/more than 1000 levels/);
  });

  it("unwraps Nest's envelope, for an object pattern in any key order too", () => {
    expect(decode('{"pattern":"a/b","data":{"n":1}}')).toEqual({ n: 1 });
    expect(decode('{"pattern":{"z":1,"cmd":"go"},"data":null}', '{"cmd":"go","z":1}')).toBeNull();
    expect(envelopePattern(Buffer.from('{"pattern":7,"data":0}'))).toBe('7');
    expect(envelopePattern(Buffer.from('not json'))).toBeUndefined();
  });

  it.each([
    { id: 7, data: 1 },
    { pattern: 'stripes', data: 1 },
    { pattern: 'a/b', data: 1, id: 7 },
    { pattern: 'a/b', colour: 'red' },
    { pattern: null, data: 1 },
  ])("leaves a device's %j whole", (body) => expect(decode(JSON.stringify(body))).toEqual(body));

  it('reads back what it writes, bare and in an envelope', () => {
    fc.assert(
      fc.property(fc.jsonValue(), fc.string(), (value, topic) => {
        expect(decode(encodeBody(CODECS.nest, value, topic), topic)).toEqual(plain(value));
        expect(decode(encodeBody(CODECS.json, [value], topic), topic)).toEqual(plain([value]));
      }),
      { seed: 2, numRuns: 300 },
    );
  });

  it('either decodes any bytes or calls them invalid', () => {
    fc.assert(
      fc.property(fc.uint8Array(), (bytes) => {
        let code = 'decoded';
        try {
          decode(Buffer.from(bytes));
        } catch (error: any) {
          ({ code } = error);
        }
        expect(['decoded', 'INVALID_MESSAGE']).toContain(code);
      }),
      { seed: 3, numRuns: 300 },
    );
  });
});

describe("the 'auto' codec", () => {
  it.each([
    ['{"t":21.5}\0', { t: 21.5 }],
    ['21.5', 21.5],
    ['{"pattern":"a/b","data":[1]}', [1]],
    ['\uFEFFON', 'ON'],
    ['{"t":NaN}', '{"t":NaN}'],
    ['', ''],
  ])('reads %j', (body, expected) => expect(decode(body, 'a/b', CODECS.auto)).toEqual(expected));

  it('refuses bytes that are no text', () => {
    expect(() => decode(Buffer.from([0xff]), 'a/b', CODECS.auto)).toThrow(/not UTF-8/);
  });
});

describe('publishing', () => {
  it('sends text and bytes as they are', () => {
    expect(encodeBody(CODECS.json, 'ON', 't').toString()).toBe('ON');
    expect([...encodeBody(CODECS.json, new Uint8Array([9, 255, 0, 128]).subarray(1), 't')]).toEqual([255, 0, 128]);
    expect([...encodeBody(CODECS.json, new Uint8Array([1, 2]).buffer, 't')]).toEqual([1, 2]);
  });

  it('refuses what has no JSON form', () => {
    expect(() => encodeBody(CODECS.json, () => 1, 't')).toThrow(/no JSON form/);
  });
});
