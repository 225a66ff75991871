import { type MsPattern, Server } from '@nestjs/microservices';

/** Text, or a number or an object, which Nest turns into text. */
export type Pattern = string | number | object;

/** Nest offers its normal form only to subclasses of `Server`. */
class NormalForm extends Server {
  of(pattern: unknown): string {
    return String(this.normalizePattern(pattern as MsPattern));
  }
  listen(): void {}
  close(): void {}
  on(): void {}
  unwrap<T>(): T {
    return undefined as T;
  }
}

const normalForm = new NormalForm();

export function patternText(pattern: unknown): string {
  return typeof pattern === 'string' ? pattern : normalForm.of(pattern);
}
