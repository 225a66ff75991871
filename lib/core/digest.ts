import { createHash } from 'node:crypto';

/** Stands for its parts where they are too large to keep, or must not be shown. */
export function digest(...parts: readonly (string | Buffer)[]): string {
  const hash = createHash('sha256');
  for (const part of parts) hash.update(`${part.length}:`).update(part);
  return hash.digest('base64');
}
