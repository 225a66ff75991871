import { printParseErrorCode, visit } from 'jsonc-parser';
import { InvalidMessageError } from './errors.js';

/** Validation and serialisation recurse, and would overflow the stack on every retry. */
const MAX_DEPTH = 1000;

const STRING_MARK_OR_NUMBER = /\\.|"|-?\d[\d.eE+-]*/g;
/** What other languages write as values. Nothing else of a body may be quoted. */
const FOREIGN_LITERAL = /^-?(?:NaN|nan|Infinity|inf|undefined|None|True|False|nil)\b/;

/** `JSON.parse`, except that an integer past 2^53 is its digits, as a string. `otherwise` gets a text that is not JSON. */
export function parseJson(text: string, otherwise: (text: string) => unknown): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    return otherwise(text);
  }
  return hasHugeNumber(value, 0) ? JSON.parse(quoteUnsafeIntegers(text)) : value;
}

/** Where and why a text is not JSON. `JSON.parse` gives no position for some faults, and quotes the text. */
export function describeSyntaxFault(text: string): string {
  let fault: string | undefined;
  let depth = 0;
  const open = (): void => {
    if (++depth > MAX_DEPTH) throw tooDeep();
  };
  const close = (): number => depth--;
  const onError = (code: number, position: number): never => {
    const literal = FOREIGN_LITERAL.exec(text.slice(position, position + 12))?.[0];
    const cause = literal
      ? `${literal} is no JSON value`
      : printParseErrorCode(code)
          .replace(/\B[A-Z]/g, ' $&')
          .toLowerCase();
    fault = ` at position ${position} (${cause})`;
    throw new SyntaxError(fault);
  };
  try {
    const visitor = { onError, onObjectBegin: open, onArrayBegin: open, onObjectEnd: close, onArrayEnd: close };
    visit(text, visitor, { disallowComments: true });
  } catch (error) {
    // Throwing is the only way to stop it at the first fault.
    if (fault === undefined) throw error;
  }
  return fault ?? '';
}

/** `text` is valid JSON. Node 20's reviver does not get a number's digits. */
function quoteUnsafeIntegers(text: string): string {
  let isInString = false;
  return text.replace(STRING_MARK_OR_NUMBER, (token) => {
    if (token === '"') isInString = !isInString;
    const digits = isInString ? undefined : /^(-?\d+)(?:\.0+)?$/.exec(token)?.[1];
    return digits === undefined || Number.isSafeInteger(Number(digits)) ? token : `"${digits}"`;
  });
}

function tooDeep(): InvalidMessageError {
  return new InvalidMessageError(
    `the body is JSON nested more than ${MAX_DEPTH} levels deep; set codec: 'text' to parse it yourself`,
  );
}

/** Visits every value, so it also refuses what is nested too deep. */
function hasHugeNumber(value: unknown, depth: number): boolean {
  if (typeof value === 'number') return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (typeof value !== 'object' || value === null) return false;
  if (depth === MAX_DEPTH) throw tooDeep();
  let isFound = false;
  if (Array.isArray(value)) for (const item of value) isFound = hasHugeNumber(item, depth + 1) || isFound;
  else for (const key in value) isFound = hasHugeNumber(value[key as keyof object], depth + 1) || isFound;
  return isFound;
}
