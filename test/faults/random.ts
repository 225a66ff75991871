import { createHash } from 'node:crypto';

/** A number in [0, 1) that depends only on the seed and on what it is for, so that every process draws the same. */
export function draw(seed: number, ...purpose: (string | number)[]): number {
  return (
    createHash('md5')
      .update([seed, ...purpose].join())
      .digest()
      .readUInt32BE() /
    2 ** 32
  );
}
