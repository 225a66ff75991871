import { EventPattern } from '@nestjs/microservices';
import type { Pattern } from '../core/pattern.js';
import { patternMetadataOf } from './internals.js';

// Registered, so that the ESM and CommonJS copies of this package know each other's decorators.
const DECLARATIONS = Symbol.for('nestjs-outcomes.declarations');

/** One use of a typed decorator. It is kept on the class, where no wrapper of the method can lose it. */
export interface Declaration {
  /** As in `@MqttEvent`. */
  readonly decorator: string;
  readonly key: string | symbol;
  /** Nest's record of it, which a later pattern decorator on the method replaces. */
  readonly patterns: unknown;
  readonly replacesAnother: boolean;
}

/** `@EventPattern` for one transport, remembered so that start-up can tell where nothing will serve it. */
export function eventDecorator(
  transport: { readonly id: symbol; readonly label: string },
  pattern: Pattern,
  options: object = {},
): MethodDecorator {
  return (target, key, descriptor) => {
    const own = (Reflect.getOwnMetadata(DECLARATIONS, target) ?? []) as Declaration[];
    const replacesAnother = own.some((other) => other.key === key) || patternMetadataOf(descriptor.value) !== undefined;
    EventPattern<Pattern>(pattern, transport.id, options)(target, key, descriptor);
    const patterns = patternMetadataOf(descriptor.value)?.patterns;
    const declaration: Declaration = { decorator: `@${transport.label}Event`, key, patterns, replacesAnother };
    Reflect.defineMetadata(DECLARATIONS, [...own, declaration], target);
  };
}

/** Those of a prototype and its ancestors, the oldest first. For a static method they are on the class. */
export function declarationsOf(target: object | null): Declaration[] {
  if (!target) return [];
  const own = (Reflect.getOwnMetadata(DECLARATIONS, target) ?? []) as Declaration[];
  return [...declarationsOf(Object.getPrototypeOf(target) as object | null), ...own];
}
