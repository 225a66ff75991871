import type { CanActivate, ExecutionContext } from '@nestjs/common';
import type { Run } from '../core/dispatch/run.js';

/** How the enhancers that we add to Nest's pipeline find the run that they are part of. */
export const PASSAGE = Symbol.for('nestjs-outcomes.passage');
const PROBE = Symbol.for('nestjs-outcomes.probe');

/** One run's way through Nest's pipeline. */
export interface Passage {
  readonly run: Run;
  /** The pipeline was built from the application's own configuration. */
  sawAppConfig(): void;
}

export function passageOf(context: ExecutionContext): Passage | undefined {
  if (context.getType() !== 'rpc') return undefined;
  return context.getArgByIndex<{ [PASSAGE]?: Passage } | undefined>(1)?.[PASSAGE];
}

/** Marks an enhancer as ours, for either copy of this package. */
export function asProbe<T extends object>(enhancer: T): T {
  return Object.defineProperty(enhancer, PROBE, { value: true });
}

export function isProbe(enhancer: unknown): boolean {
  return (enhancer as { [PROBE]?: boolean } | undefined)?.[PROBE] === true;
}

/**
 * A global guard that lets everything pass. A hybrid app can give a microservice a configuration of its own, which
 * no provider can see; only a pipeline that has this guard is known to have no other global enhancers than we do see.
 */
export const appConfigGuard = asProbe<CanActivate>({
  canActivate(context) {
    passageOf(context)?.sawAppConfig();
    return true;
  },
});

/** A handler's last guard. Until it has run the message counts as refused, even if a filter swallows the refusal. */
export const lastGuard = asProbe<CanActivate>({
  canActivate(context) {
    const passage = passageOf(context);
    if (passage) passage.run.recorded = undefined;
    return true;
  },
});
