import type { Invoke } from '../core/dispatch/run.js';

export type StartHook = (context: unknown, done: () => Promise<void>) => unknown;
export type EndHook = (context: unknown) => void;

export interface ProcessingHooks {
  start?: StartHook;
  end?: EndHook;
}

/** Runs a handler inside Nest's processing hooks, which only its own `handleEvent` would call. */
export function withProcessingHooks(invoke: Invoke, hooks: ProcessingHooks): Invoke {
  return (run) => {
    if (!hooks.start && !hooks.end) return invoke(run);
    const { delivery } = run.message;
    return new Promise<void>((resolve, reject) => {
      const done = (): Promise<void> =>
        new Promise<void>((ended) =>
          run.execute(invoke, (_, verdict) => {
            run.recorded = verdict;
            ended();
          }),
        )
          .then(() => hooks.end?.(delivery))
          .then(resolve, reject);
      Promise.resolve(hooks.start ? hooks.start(delivery, done) : done()).catch(reject);
    });
  };
}
