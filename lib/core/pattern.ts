import { Server } from '@nestjs/microservices';

/** Text, or a number or an object, which Nest turns into text. */
export type Pattern = string | number | object;

// Nest exports its normal form only as this protected method, which reads no state.
const nest = Server.prototype as unknown as { normalizePattern(pattern: unknown): string };

export function patternText(pattern: unknown): string {
  return typeof pattern === 'string' ? pattern : String(nest.normalizePattern(pattern));
}
