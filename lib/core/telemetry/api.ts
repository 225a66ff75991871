import type * as OpenTelemetry from '@opentelemetry/api';
import { errorName } from '../errors.js';

export type Api = typeof OpenTelemetry;

export const SCOPE_NAME = 'nestjs-outcomes';

/** Where every copy of `@opentelemetry/api` 1.x keeps what an SDK has registered. */
const REGISTRY = Symbol.for('opentelemetry.js.api.1');

let api: Api | undefined;

function hasSdk(): boolean {
  const registry = (globalThis as { [REGISTRY]?: { trace?: unknown; metrics?: unknown } })[REGISTRY];
  return registry?.trace !== undefined || registry?.metrics !== undefined;
}

/** Loads the optional API package, but only once an SDK has registered: without one, telemetry costs nothing. */
export async function loadTelemetry(): Promise<void> {
  // An SDK that is injected from outside the app leaves the package unresolvable, and so the app without our telemetry.
  if (hasSdk()) api ??= await import('@opentelemetry/api').catch(() => undefined);
}

export function telemetryApi(): Api | undefined {
  return api && hasSdk() ? api : undefined;
}

/** A value for `error.type`, which must have few distinct values. */
export function errorType(error: unknown): string {
  return errorName(error, '_OTHER');
}

export function handlerAttributes(system: string, handler: string): OpenTelemetry.Attributes {
  return { 'messaging.system': system, 'nestjs_outcomes.handler': handler };
}

export function processAttributes(system: string, handler: string): OpenTelemetry.Attributes {
  return {
    ...handlerAttributes(system, handler),
    'messaging.operation.name': 'process',
    'messaging.operation.type': 'process',
  };
}
