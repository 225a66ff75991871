import type { ApplicationConfig } from '@nestjs/core';
import type { Invoke } from '../core/dispatch/run.js';
import type { HandlerSource } from './handler-catalog.js';
import { CONTEXT_PARAMETER, listUnder, METADATA, PAYLOAD_PARAMETER } from './metadata.js';
import { isProbe } from './pipeline-probes.js';

interface Parameter {
  readonly index: number;
  readonly data?: unknown;
  readonly pipes?: readonly unknown[];
  readonly schema?: unknown;
}

/**
 * A plain call of the method, where Nest's pipeline would add nothing to it: no enhancer at any level, no request
 * scope, and only whole `@Payload()` and `@Ctx()` parameters. `config` must be what the pipeline was built from.
 */
export function directCall(source: HandlerSource, config: ApplicationConfig): Invoke | undefined {
  const { controller, method } = source;
  if (!controller.isDependencyTreeStatic()) return undefined;
  const instance = controller.instance as Record<string, unknown>;
  if (instance[source.key] !== method) return undefined;

  const local = [METADATA.guards, METADATA.interceptors, METADATA.pipes, METADATA.filters].flatMap((key) => [
    ...listUnder(key, instance.constructor),
    ...listUnder(key, method),
  ]);
  if (![...globalEnhancers(config), ...local].every(isProbe)) return undefined;

  const declared = Reflect.getMetadata(METADATA.parameters, instance.constructor, source.key) as object | undefined;
  switch (signatureOf((declared ?? { [`${PAYLOAD_PARAMETER}:0`]: { index: 0 } }) as Record<string, Parameter>)) {
    case 'payload':
      return (run) => method.call(instance, run.payload);
    case 'context':
      return (run) => method.call(instance, run.message.delivery);
    case 'payload,context':
      return (run) => method.call(instance, run.payload, run.message.delivery);
    case 'context,payload':
      return (run) => method.call(instance, run.message.delivery, run.payload);
    default:
      return undefined;
  }
}

function globalEnhancers(config: ApplicationConfig): unknown[] {
  return [
    config.getGlobalGuards(),
    config.getGlobalInterceptors(),
    config.getGlobalPipes(),
    config.getGlobalFilters(),
    config.getGlobalRequestGuards(),
    config.getGlobalRequestInterceptors(),
    config.getGlobalRequestPipes(),
    config.getGlobalRequestFilters(),
    // Nest 12 only.
    (config as { getGlobalPreRequestHooks?(): unknown[] }).getGlobalPreRequestHooks?.() ?? [],
  ].flat();
}

function signatureOf(parameters: Record<string, Parameter>): string {
  const kinds: string[] = [];
  for (const [key, { index, data, pipes, schema }] of Object.entries(parameters)) {
    const isWhole = data === undefined && !pipes?.length && schema === undefined;
    if (isWhole && key === `${PAYLOAD_PARAMETER}:${index}`) kinds[index] = 'payload';
    else if (isWhole && key === `${CONTEXT_PARAMETER}:${index}`) kinds[index] = 'context';
    else kinds[index] = 'other';
  }
  return kinds.join();
}
