import { type CallHandler, type ExecutionContext, Injectable, type NestInterceptor } from '@nestjs/common';
import { Observable } from 'rxjs';
import { isOutcome } from '../core/outcome.js';
import { verdictOfError, verdictOfValue } from '../core/dispatch/verdict.js';
import { METADATA, listUnder } from './metadata.js';
import { asProbe, isProbe, passageOf } from './pipeline-probes.js';

/**
 * Notes what a handler returned or threw, before other interceptors can wrap it and before Nest masks the error.
 * The transport acts on it once the whole pipeline has ended. The modules attach it to every handler, innermost.
 */
@Injectable()
export class OutcomeInterceptor implements NestInterceptor {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const run = passageOf(context)?.run;
    if (!run) return next.handle();
    return new Observable((subscriber) => {
      // An outer interceptor may subscribe again, to retry; the last pass counts.
      run.recorded = undefined;
      run.threw = false;
      return next.handle().subscribe({
        next: (value: unknown) => {
          if (isOutcome(value)) run.recorded = verdictOfValue(value);
          subscriber.next(value);
        },
        error: (error: unknown) => {
          run.recorded = verdictOfError(error);
          run.threw = true;
          subscriber.error(error);
        },
        complete: () => subscriber.complete(),
      });
    });
  }
}

const interceptor = asProbe(new OutcomeInterceptor());

/** Makes a probe the last of its kind on a method. Apps in one process share the method, so this is idempotent. */
export function attachLast(key: string, probe: object, method: object): void {
  Reflect.defineMetadata(key, [...listUnder(key, method).filter((other) => !isProbe(other)), probe], method);
}

export function attachInterceptor(method: object): void {
  attachLast(METADATA.interceptors, interceptor, method);
}
