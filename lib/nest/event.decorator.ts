import { EventPattern } from '@nestjs/microservices';
import { type Pattern, patternText } from '../core/pattern.js';
import { type PatternMetadata, patternMetadataOf } from './internals.js';

// Registered, so that the ESM and CommonJS copies of this package know each other's decorators.
const DECLARATIONS = Symbol.for('nestjs-outcomes.declarations');

/** One use of a typed decorator. It is kept on the class, where no wrapper of the method can lose it. */
export interface Declaration {
  /** As in `@MqttEvent`. */
  readonly decorator: string;
  readonly key: string | symbol;
  /** The prototype that it was written on. */
  readonly owner: object;
  /** Its transport, pattern, connection and name. */
  readonly address: string;
  /** Nest's record of its options, which a later pattern decorator on the method replaces. */
  readonly extras: unknown;
  readonly replacesAnother: boolean;
}

/** `@EventPattern` for one transport, remembered so that start-up can tell where nothing will serve it. */
export function eventDecorator(
  transport: { readonly id: symbol; readonly label: string },
  pattern: Pattern,
  options: object = {},
): MethodDecorator {
  return (owner, key, descriptor) => {
    const own = ownDeclarationsOf(owner);
    const before = addressOf(descriptor.value) ?? own.findLast((other) => other.key === key)?.address;
    EventPattern<Pattern>(pattern, transport.id, options)(owner, key, descriptor);
    const address = addressIn({ transport: transport.id, patterns: [pattern].flat(), extras: { ...options } });
    const extras = patternMetadataOf(descriptor.value)?.extras;
    const replacesAnother = before !== undefined && before !== address;
    const declaration = { decorator: `@${transport.label}Event`, key, owner, address, extras, replacesAnother };
    Reflect.defineMetadata(DECLARATIONS, [...own, declaration], owner);
  };
}

export function addressOf(method: unknown): string | undefined {
  const metadata = patternMetadataOf(method);
  return metadata && addressIn(metadata);
}

function addressIn({ transport, patterns, extras }: Omit<PatternMetadata, 'isEvent'>): string {
  return JSON.stringify([String(transport as symbol), patterns.map(patternText), extras.connection, extras.name]);
}

function ownDeclarationsOf(owner: object): Declaration[] {
  return (Reflect.getOwnMetadata(DECLARATIONS, owner) ?? []) as Declaration[];
}

/** Those of a prototype and its ancestors, the oldest first. For a static method they are on the class. */
export function declarationsOf(target: object | null): Declaration[] {
  if (!target) return [];
  return [...declarationsOf(Object.getPrototypeOf(target) as object | null), ...ownDeclarationsOf(target)];
}
