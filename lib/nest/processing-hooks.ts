import type { Invoke } from '../core/dispatch/invocation.js';

export interface ProcessingHooks {
  start?: (context: unknown, done: () => Promise<void>) => unknown;
  end?: (context: unknown) => void;
}

/** Runs a handler inside Nest's processing hooks, which only its own `handleEvent` would call. */
export function withProcessingHooks(invoke: Invoke, hooks: ProcessingHooks): Invoke {
  return (invocation) => {
    if (!hooks.start && !hooks.end) return invoke(invocation);
    const { context, result } = invocation;
    const handle = (): Promise<void> => result.follow(() => invoke(invocation)).then(() => hooks.end?.(context));
    if (!hooks.start) return handle();
    // A start hook may call `done` after it has returned, and may fail after `done` has ended.
    let started: unknown;
    const handled = new Promise<void>((resolve, reject) => {
      started = hooks.start?.(context, () => handle().then(resolve, reject));
    });
    return Promise.all([started, handled]).then(() => undefined);
  };
}
