import fc from 'fast-check';
import { decodeLetter, decodeRetry, encodeRecord } from '../../lib/store/record-format.js';
import { levelsOf, readBuckets } from '../../lib/mqtt/retained-store/buckets.js';
import { joinEntries, splitEntry } from '../../lib/mqtt/retained-store/parts.js';
import { storeRoot } from '../../lib/mqtt/retained-store/store-topics.js';
import { servicePrefix } from '../../lib/store/names.js';
import { record } from './support.js';

const bytes = fc.uint8Array().map((array) => Buffer.from(array));
const anyText = fc.string({ unit: 'binary' });

// Records that users have stored. Every later release must open these exactly.
describe('format version 1', () => {
  const fields =
    '"v":1,"bytes":2,"id":"0a1b2c3d-0000-4000-8000-000000000000","handler":"readings","topic":"meters/7","qos":1,' +
    '"retained":false,"expiresAt":9000,"firstReceivedAt":1000,"attempts":2,"properties":{"userProperties":' +
    '{"tag":["a","é"]},"contentType":"text/plain","responseTopic":"reply","correlationData":"/wA=","payloadFormatIndicator":true}';
  const stored = (more: string) => Buffer.concat([Buffer.from(`{${fields},${more}}\n`), Buffer.from([0xff, 0x0a])]);
  const message = {
    id: '0a1b2c3d-0000-4000-8000-000000000000',
    messageId: '0a1b2c3d-0000-4000-8000-000000000000',
    handler: 'readings',
    topic: 'meters/7',
    qos: 1,
    retained: false,
    expiresAt: 9000,
    firstReceivedAt: 1000,
    attempts: 2,
    body: Buffer.from([0xff, 0x0a]),
    properties: {
      userProperties: { tag: ['a', 'é'] },
      contentType: 'text/plain',
      responseTopic: 'reply',
      correlationData: Buffer.from([0xff, 0]),
      payloadFormatIndicator: true,
    },
  };

  it('opens a waiting record', () => {
    const more = '"dueAt":5000,"publishCopy":true,"history":{"immediateReturns":1,"errors":2,"firstSpan":"00-a-b-01"}';
    const history = { immediateReturns: 1, errors: 2, firstSpan: '00-a-b-01' };
    expect(decodeRetry(stored(more))).toEqual({ ...message, dueAt: 5000, publishCopy: true, history });
  });

  it('opens a shelved letter', () => {
    expect(decodeLetter(stored('"reason":"no","deadAt":6000,"invalid":true'))).toEqual({
      ...message,
      reason: 'no',
      deadAt: 6000,
      invalid: true,
    });
  });

  it('refuses a record that is cut short', () => {
    expect(() => decodeLetter(stored('"reason":"no","deadAt":6000,"invalid":true').subarray(0, -1))).toThrow(
      /wrong length/,
    );
  });

  it('is found under the same topics', () => {
    expect(storeRoot(servicePrefix('a/b é')) + levelsOf(message.id)).toBe(
      'nestjs-outcomes/a%2fb%20%c3%a9/~outcomes/0/a/1/b/',
    );
  });
});

describe('records', () => {
  it('come back whole, whatever their text and bytes', () => {
    const headers = fc.dictionary(fc.oneof(anyText, fc.constant('__proto__')), fc.oneof(anyText, fc.array(anyText)));
    fc.assert(
      fc.property(anyText, bytes, headers, bytes, (topic, body, userProperties, correlationData) => {
        const original = record({ topic, body, properties: { userProperties, correlationData } });
        const decoded = decodeRetry(encodeRecord(original, topic.length % 2 ? 'a slot' : undefined));
        expect(decoded).toEqual(original);
        expect(Object.keys(decoded.properties.userProperties!)).toEqual(Object.keys(userProperties));
      }),
      { seed: 7 },
    );
  });

  it('that are damaged get an error of our own', () => {
    fc.assert(
      fc.property(
        fc.oneof(
          bytes,
          fc.json().map((json) => Buffer.from(`${json}\n`)),
        ),
        (junk) => {
          expect(() => decodeRetry(junk)).toThrow(/^it(s| is| has) /);
        },
      ),
      { seed: 8 },
    );
  });

  it('are joined from their parts in any order, and only from all of them', () => {
    fc.assert(
      fc.property(fc.uint8Array({ minLength: 1 }), fc.integer({ min: 1, max: 9 }), fc.nat(), (array, largest, pick) => {
        const entry = { id: 'id', bytes: Buffer.from(array) };
        const parts = splitEntry(entry, largest).reverse();
        const joined = () => joinEntries(new Map(parts.map(({ name, payload }) => [name, payload])));
        expect(Math.max(...parts.map(({ payload }) => payload.length))).toBeLessThanOrEqual(largest);
        expect(joined()).toEqual([{ ...entry, parts: parts.length }]);
        parts.splice(pick % parts.length, 1);
        expect(joined()).toEqual([]);
      }),
      { seed: 9 },
    );
  });

  it('are each read once, wherever the queue cuts a page', async () => {
    const ids = fc.uniqueArray(fc.nat(0xffff), { maxLength: 600, size: 'max' });
    await fc.assert(
      fc.asyncProperty(ids, fc.integer({ min: 1, max: 200 }), async (numbers, queue) => {
        const all = numbers.map((number) => number.toString(16).padStart(4, '0'));
        const read = async (prefixes: string[]) => {
          const matches = all.filter((id) => prefixes.some((prefix) => id.startsWith(prefix)));
          return {
            payloads: new Map(matches.slice(0, queue).map((id) => [id, Buffer.alloc(1)])),
            isCut: matches.length > queue,
          };
        };
        const seen: string[] = [];
        for await (const page of readBuckets(read)) seen.push(...page.keys());
        expect(seen.sort()).toEqual(all.toSorted());
      }),
      { seed: 10, numRuns: 20 },
    );
  });
});
