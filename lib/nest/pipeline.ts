import type { NestInterceptor } from '@nestjs/common';
import type { MessageHandler } from '@nestjs/microservices';
import { catchError, defer, EMPTY, isObservable, mergeMap, type Observable, of } from 'rxjs';
import type { Invocation } from '../core/dispatch/invocation.js';
import { verdictOfError } from '../core/dispatch/verdict.js';
import { attachResult, resultOf } from './context-result.js';
import { HAS_PRE_REQUEST_HOOKS, type PipelineHooks } from './internals.js';
import { OutcomeInterceptor } from './outcome.interceptor.js';

/** Calls a handler through the callback that Nest has built with `pipelineHooks`. */
export function callPipeline(
  callback: MessageHandler,
  { payload, context, result }: Pick<Invocation, 'payload' | 'context' | 'result'>,
): unknown {
  attachResult(context, result);
  return callback(payload, context);
}

const watchedChains = new WeakMap<NestInterceptor[], NestInterceptor[]>();

/** Shows an invocation's result what happens in Nest's pipeline, before a filter can hide it. */
export const pipelineHooks: PipelineHooks = {
  interceptors(found) {
    if (found.length === 0) return found;
    let chain = watchedChains.get(found);
    if (!chain) {
      chain = found.map((interceptor, index) => OutcomeInterceptor.inside(interceptor, index + 2));
      if (HAS_PRE_REQUEST_HOOKS) chain.unshift(OutcomeInterceptor.at(1));
      watchedChains.set(found, chain);
    }
    return chain;
  },

  handler(context, next) {
    const result = resultOf(context);
    return result ? result.call(next) : Promise.reject(new Error('an enhancer has replaced the context argument'));
  },

  pipeFailed(context, error) {
    resultOf(context)?.pipeFailed(error);
  },

  filters(context, error, runFilters) {
    const result = resultOf(context);
    if (!result) throw error;
    result.escaped(error);
    return outcomesOf(runFilters);
  },
};

/** What a filter gives, in whichever form. Its own error is left out unless it decides something: the first is the cause. */
function outcomesOf(runFilters: () => unknown): Observable<unknown> {
  return defer(async () => runFilters()).pipe(
    mergeMap((reply) => (isObservable(reply) ? reply : of(reply))),
    catchError((error: unknown) => {
      const { outcome, failure } = verdictOfError(error);
      if (failure?.invalid) throw error;
      return outcome ? of(outcome) : EMPTY;
    }),
  );
}
