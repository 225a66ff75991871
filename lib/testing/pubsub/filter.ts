import { LIMITS } from '../../pubsub/client/limits.js';
import { apiError, Status } from '../../pubsub/client/status.js';

export type Filter = (attributes: Readonly<Record<string, string>>) => boolean;

/** A string, a word, or a sign. A word cannot start with the `-` that negates. */
const TOKEN = /"(?:[^"\\]|\\.)*"|\w[\w-]*|!=|\S/gsu;
const ESCAPE = /\\(?:u([\da-fA-F]{4})|x([\da-fA-F]{2})|([0-3][0-7]{2})|(.))/gsu;
const CONTROL_ESCAPES: Readonly<Record<string, string>> = { b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v' };

/** Reads a subscription's filter. Throws `INVALID_ARGUMENT` where the service would. */
export function parseFilter(text: string): Filter {
  return text.trim() === '' ? () => true : new FilterParser(text).parse();
}

class FilterParser {
  private readonly tokens: string[];

  constructor(private readonly text: string) {
    if (Buffer.byteLength(text) > LIMITS.filterBytes) this.refuse(`it is over ${LIMITS.filterBytes} bytes`);
    this.tokens = text.match(TOKEN) ?? [];
  }

  parse(): Filter {
    const filter = this.expression();
    if (this.tokens.length > 0) this.unexpected('its end');
    return filter;
  }

  private expression(): Filter {
    const terms = [this.term()];
    const operator = this.tokens[0] === 'OR' ? 'OR' : 'AND';
    while (this.accept(operator)) terms.push(this.term());
    if (this.tokens[0] === 'AND' || this.tokens[0] === 'OR') this.refuse('AND and OR need parentheses between them');
    const combine = operator === 'OR' ? 'some' : 'every';
    return (attributes) => terms[combine]((term) => term(attributes));
  }

  private term(): Filter {
    if (this.accept('NOT') || this.accept('-')) return not(this.term());
    if (this.accept('(')) {
      const inner = this.expression();
      this.expect(')');
      return inner;
    }
    if (this.accept('hasPrefix')) {
      this.expect('(', 'attributes', '.');
      const key = this.key();
      this.expect(',');
      const prefix = this.string();
      this.expect(')');
      return attribute(key, (value) => value.startsWith(prefix));
    }
    this.expect('attributes');
    if (this.accept(':')) return attribute(this.key(), () => true);
    this.expect('.');
    const key = this.key();
    const isNegated = this.accept('!=');
    if (!isNegated) this.expect('=');
    const wanted = this.string();
    const equals = attribute(key, (value) => value === wanted);
    return isNegated ? not(equals) : equals;
  }

  private key(): string {
    return /^\w/.test(this.tokens[0] ?? '') ? (this.tokens.shift() as string) : this.string();
  }

  private string(): string {
    if (!/^".*"$/s.test(this.tokens[0] ?? '')) this.unexpected('text in double quotes');
    const quoted = this.tokens.shift() as string;
    return quoted.slice(1, -1).replace(ESCAPE, (_, unicode?: string, hex?: string, octal?: string, other?: string) => {
      if (other !== undefined) return CONTROL_ESCAPES[other] ?? other;
      return String.fromCharCode(octal ? parseInt(octal, 8) : parseInt(unicode ?? hex ?? '', 16));
    });
  }

  private accept(token: string): boolean {
    return this.tokens[0] === token && this.tokens.shift() !== undefined;
  }

  private expect(...tokens: string[]): void {
    for (const token of tokens) if (!this.accept(token)) this.unexpected(`'${token}'`);
  }

  private unexpected(expected: string): never {
    this.refuse(`expected ${expected}, and found ${this.tokens.length > 0 ? `'${this.tokens[0]}'` : 'its end'}`);
  }

  private refuse(reason: string): never {
    throw apiError(Status.INVALID_ARGUMENT, `the filter '${this.text}' is not valid: ${reason}`);
  }
}

function attribute(key: string, matches: (value: string) => boolean): Filter {
  return (attributes) => Object.hasOwn(attributes, key) && matches(attributes[key]);
}

function not(filter: Filter): Filter {
  return (attributes) => !filter(attributes);
}
