import fc from 'fast-check';
import { CODECS, encodeBody, envelopePattern } from '../../lib/core/codec.js';

const decode = (body: string | Buffer, address = 'a/b', codec = CODECS.json) =>
  codec.decode(Buffer.from(body), { address, delivery: undefined as never });
const plain = (value: unknown) => JSON.parse(JSON.stringify(value));

describe('the JSON codec', () => {
  const clean = { name: 'Zoë Ångström', city: '東京', note: 'مرحبا 🙂' };
  const text = JSON.stringify(clean, null, 2);

  it.each([
    ['a BOM', `\uFEFF${text}`],
    ['CRLF', text.replaceAll('\n', '\r\n')],
    ['white space around it', `\r\n\t ${text} \r\n\r\n`],
    ['escapes', text.replace(/[^\0-\x7f]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)], // oxlint-disable-line no-control-regex
  ])('reads a body with %s like a clean one', (_, body) => expect(decode(body)).toEqual(clean));

  it.each(['', '\uFEFF', '\r\n', '  '])('reads the empty body %j as undefined', (body) => {
    expect(decode(body)).toBeUndefined();
  });

  it.each([
    ['Latin-1', Buffer.from('{"name":"Zoë"}', 'latin1'), /not UTF-8.*codec: 'bytes'/],
    ['UTF-16', Buffer.from('\uFEFF{"a":1}', 'utf16le'), /not UTF-8.*codec: 'bytes'/],
    ['bare text', 'ON', /not valid JSON.*codec: 'text'/],
    ['a trailing comma', '{"a":1,}', /not valid JSON at position 7/],
  ])('refuses %s, and names the codec to set', (_, body, reason) => expect(() => decode(body)).toThrow(reason));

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
