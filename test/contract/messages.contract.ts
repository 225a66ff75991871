import { DEAD_LETTER_HEADERS, HandlerOutcome } from 'nestjs-outcomes';
import { lastValueFrom } from 'rxjs';
import { sleep, until } from '../support/wait.js';
import { type Contract, uniqueName } from './harness.js';

export function messagesContract({ broker, start }: Contract) {
  it.each([
    ['is not JSON', '{"secret":\n', {}, /not valid JSON.*codec: 'text'/],
    ['is not UTF-8', Buffer.from('"secrét"', 'latin1'), {}, /not UTF-8.*codec: 'bytes'/],
    [
      'its codec throws on',
      'secret',
      { codec: { decode: (body: Buffer) => JSON.parse(String(body)), encode: String } },
      /the codec threw SyntaxError/,
    ],
    ['is too large', `"${'secret'.repeat(9)}"`, { maxPayloadBytes: 50 }, /56 bytes, and maxPayloadBytes is 50/],
  ])('makes a dead letter of a body that %s, and handles the next message', async (_, body, options, reason) => {
    const deadLetterTopic = uniqueName();
    const letters = await broker().watch(deadLetterTopic);
    const t = await start({ options: { deadLetterTopic, ...options } });
    await t.send(body);
    const letter = await until(() => letters[0]);
    await t.send({ n: 1 });

    expect(await t.outcomes(2)).toEqual(['deadLetter', 'ack']);
    expect(letter.body).toEqual(Buffer.from(body));
    expect(letter.headers[DEAD_LETTER_HEADERS.reason]).toMatch(reason);
    expect(t.calls.map(({ payload }) => payload)).toEqual([{ n: 1 }]);
    expect(t.logs.join()).toMatch(reason);
    expect(t.logs.join()).not.toContain('secr');
  });

  it('reads JSON as people save it, and an empty body', async () => {
    const t = await start();
    await t.send('\uFEFF{\r\n\t"name": "Zoë 東京"\r\n}\r\n');
    await t.outcomes(1);
    await t.send('', { kind: 'ping' });
    await t.outcomes(2);
    expect(t.calls.map(({ payload }) => payload)).toEqual([{ name: 'Zoë 東京' }, undefined]);
  });

  const bytes = Buffer.from([0xff, 0x00, 0x80]);
  const reversed = {
    decode: (body: Buffer) => body.toString().split('-').reverse(),
    encode: (parts: string[]) => parts.toReversed().join('-'),
  };
  it.each([
    ['json', { id: 7, data: 1 }, '{"id":7,"data":1}'],
    ['text', 'ON', 'ON'],
    ['bytes', bytes, bytes],
    ['nest', { n: 1 }, '{"pattern":"TOPIC","data":{"n":1}}'],
    [reversed, ['a', 'b'], 'b-a'],
  ])('carries a payload from our publisher through a retry with the codec %p', async (codec, payload, wire) => {
    const t = await start({
      moduleOptions: { codec },
      handle: (_, { attempt }) => attempt === 1 && HandlerOutcome.retry(),
    });
    await t.app.get(broker().Publisher).publish(t.address, payload, { headers: { colour: 'réd' } });
    await t.outcomes(2);
    expect(t.calls.map((call) => call.payload)).toEqual([payload, payload]);
    expect(t.calls[1].delivery.headers.colour).toBe('réd');
    expect(t.calls[1].delivery.body).toEqual(
      Buffer.from(typeof wire === 'string' ? wire.replace('TOPIC', t.address) : wire),
    );
  });

  it('lets a handler await a publish, and emit without a subscriber', async () => {
    const topic = uniqueName();
    const seen = await broker().watch(topic);
    const t = await start({
      async handle() {
        const publisher = t.app.get(broker().Publisher);
        await lastValueFrom(publisher.emit(topic, 'awaited'));
        publisher.emit(topic, 'hot');
      },
    });
    await t.send();
    await until(() => seen.length === 2);
    expect(seen.map(({ body }) => body.toString())).toEqual(['awaited', 'hot']);
  });

  it('runs as many at once as its concurrency, and no more', async () => {
    let running = 0;
    let peak = 0;
    const t = await start({
      options: { concurrency: 2 },
      async handle() {
        peak = Math.max(peak, ++running);
        await until(() => peak >= 2);
        await sleep(10);
        running--;
      },
    });
    await Promise.all(Array.from({ length: 10 }, () => t.send()));
    await t.outcomes(10);
    expect(peak).toBe(2);
  });

  it('runs one at a time for each orderBy key, while other keys flow', async () => {
    const steps: string[] = [];
    const t = await start({
      options: { orderBy: (id: string) => id[0] },
      async handle(id) {
        steps.push(`start ${id}`);
        if (id === 'a1') await until(() => steps.includes('end b1'));
        steps.push(`end ${id}`);
      },
    });
    await t.send('"a1"');
    await until(() => steps.length);
    await t.send('"a2"');
    await until(() => t.server.health().handlers[t.address].queued);
    await t.send('"b1"');
    await t.outcomes(3);
    expect(steps).toEqual(['start a1', 'start b1', 'end b1', 'end a1', 'start a2', 'end a2']);
  });

  it('finishes a hundred good messages beside one that always throws, and logs it once', async () => {
    const t = await start({
      options: { backoff: { initial: 30, factor: 1 } },
      handle: (good) => good || Promise.reject(new Error('poison')),
    });
    await Promise.all([t.send(false), ...Array.from({ length: 100 }, () => t.send(true))]);
    await until(() => t.calls.filter(({ payload }) => payload).length === 100 && t.errors.length >= 3);
    expect(t.logs).toEqual([expect.stringContaining('poison')]);
  });
}
