import { OutcomesError } from './errors.js';

/** For a library whose private side is not what this release knows. */
export function incompatible(library: string, finding: string): OutcomesError {
  const text =
    `nestjs-outcomes cannot work safely with this version of ${library}: ${finding}. ` +
    `Update nestjs-outcomes, or go back to an earlier ${library}.`;
  return new OutcomesError('INCOMPATIBLE_LIBRARY', text);
}

export function requireMethods(library: string, owner: unknown, ...names: string[]): void {
  const missing = names.find((name) => typeof (owner as Record<string, unknown> | undefined)?.[name] !== 'function');
  if (missing !== undefined) throw incompatible(library, `its method '${missing}' is gone`);
}
