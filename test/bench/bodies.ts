/** Its last eight digits are a message's number. */
const FIRST_SEQ = 100_000_000;

/** A JSON object of `bytes` bytes or a little more. `seq` has a fixed width, so that a feeder can number it in place. */
export function payloadOf(bytes: number): object {
  const payload = {
    kind: 'reading',
    seq: FIRST_SEQ,
    meter: 'm-40213',
    at: '2027-01-01T10:15:00Z',
    kwh: 41.57,
    ok: true,
  };
  const samples: object[] = [];
  while (JSON.stringify({ ...payload, samples }).length < bytes) {
    const index = samples.length;
    samples.push({ phase: 'abc'[index % 3], volts: 229.5 + index / 8, site: `Zürich ${index}`, flags: [index, null] });
  }
  return samples.length > 0 ? { ...payload, samples } : payload;
}

/** Writes `value` over the eight digits at `offset`. */
export function writeNumber(bytes: Buffer, offset: number, value: number): void {
  for (let digit = 7, rest = value; digit >= 0; digit--, rest = Math.floor(rest / 10)) {
    bytes[offset + digit] = 48 + (rest % 10);
  }
}
