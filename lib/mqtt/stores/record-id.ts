import { randomUUID } from 'node:crypto';

/** Its first characters are evenly spread hex digits, by which the retained store pages. */
export function newRecordId(): string {
  return randomUUID();
}

export function isRecordId(text: string): boolean {
  return /^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/.test(text);
}
