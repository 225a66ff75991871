import { isProxy } from 'node:util/types';
import type { Type } from '@nestjs/common';
import type { DiscoveryService } from '@nestjs/core';
import { ConfigurationError } from '../core/errors.js';
import { addressOf, type Declaration, declarationsOf } from './event.decorator.js';
import { patternMetadataOf } from './internals.js';

/** Fails for a typed decorator that Nest will give to no server. Nest itself says nothing of those. */
export function checkDeclarations(discovery: DiscoveryService): void {
  const onControllers = new Set<Declaration>();
  for (const { metatype } of discovery.getControllers()) {
    const controller = metatype as Type;
    const prototype = controller.prototype as object;
    const [onStatic] = declarationsOf(controller);
    if (onStatic) fail(controller, onStatic, 'is on a static method, which Nest never calls. Remove `static`.');
    // A mixin helper copies `constructor` along with the methods.
    const declarations = [...declarationsOf(prototype.constructor.prototype as object), ...declarationsOf(prototype)];
    for (const declaration of declarations) onControllers.add(declaration);
    // A subclass's decorator takes the place of its parent's.
    for (const declaration of new Map(declarations.map((each) => [each.key, each])).values()) {
      const fault = faultOf(declaration, Reflect.get(prototype, declaration.key));
      if (fault) fail(controller, declaration, fault);
    }
  }
  for (const provider of discovery.getProviders()) {
    const prototype = prototypeOf(provider);
    const stray = prototype && declarationsOf(prototype).find((declaration) => !onControllers.has(declaration));
    if (!stray) continue;
    const fix = "Make the class a @Controller(), and list it in its module's 'controllers'.";
    fail(prototype.constructor, stray, `is on a provider, and Nest looks for handlers only on controllers. ${fix}`);
  }
}

function faultOf({ owner, key, address, extras, replacesAnother }: Declaration, method: unknown): string | undefined {
  const metadata = patternMetadataOf(method);
  if (!metadata) {
    return (
      'is lost, as a decorator above it, a spy or a subclass has replaced the method. ' +
      'Put it above the other decorators, spy on the instance before the app starts, or repeat it in the subclass.'
    );
  }
  const isOverridden = Reflect.get(owner, key) !== method;
  const isReplaced = metadata.extras !== extras && addressOf(method) !== address;
  if (isOverridden || !(replacesAnother || isReplaced)) return undefined;
  return 'is stacked with another pattern decorator, and only the top one would be served. Give each its own method.';
}

function prototypeOf({ metatype, instance }: { metatype: unknown; instance: unknown }): object | undefined {
  // Looking into a proxy runs its traps, which may throw outside a request.
  const isPlain = typeof instance === 'object' && instance !== null && !isProxy(instance);
  return (
    (isPlain ? (Object.getPrototypeOf(instance) as object | null) : (metatype as Type | null)?.prototype) ?? undefined
  );
}

function fail(owner: { name: string }, { decorator, key }: Declaration, fault: string): never {
  throw new ConfigurationError(`its ${decorator} ${fault}`, `${owner.name}.${String(key)}`);
}
