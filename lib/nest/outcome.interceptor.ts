import { type CallHandler, type ExecutionContext, Injectable, type NestInterceptor } from '@nestjs/common';
import { Observable } from 'rxjs';
import { resultOf } from './context-result.js';

/**
 * Notes the outcome or the error that comes from further in, before the interceptor around it can wrap or swallow it.
 * The transport acts once the whole pipeline has ended. The servers put one inside each of a handler's interceptors, so
 * there is no need to add it; one that is added by hand lets everything pass.
 */
@Injectable()
export class OutcomeInterceptor implements NestInterceptor {
  private depth: number | undefined;

  /** @internal */
  static at(depth: number): OutcomeInterceptor {
    const interceptor = new OutcomeInterceptor();
    interceptor.depth = depth;
    return interceptor;
  }

  /**
   * `outer` with one of ours inside it. They share a level of Nest's chain, since on Nest 11 each level costs more than
   * all else that a message does.
   * @internal
   */
  static inside(outer: NestInterceptor, depth: number): NestInterceptor {
    const inner = OutcomeInterceptor.at(depth);
    return { intercept: (context, next) => outer.intercept(context, { handle: () => inner.intercept(context, next) }) };
  }

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const { depth } = this;
    // Now and not on subscription, as Nest takes the handler's AsyncLocalStorage scope from this call.
    const source = next.handle();
    const result = resultOf(context.getArgByIndex(1));
    if (!result || depth === undefined) return source;
    return new Observable((subscriber) => {
      let hasAnswered = false;
      const pass = result.entered(depth);
      subscriber.add(() => {
        if (!hasAnswered && result.isAwaited(pass, depth)) result.cutShort(depth);
      });
      return source.subscribe({
        next: (value: unknown) => {
          hasAnswered = true;
          if (result.isAwaited(pass, depth)) result.emitted(value, depth);
          subscriber.next(value);
        },
        error: (error: unknown) => {
          hasAnswered = true;
          if (result.isAwaited(pass, depth)) result.failed(error, depth);
          subscriber.error(error);
        },
        complete: () => {
          hasAnswered = true;
          subscriber.complete();
        },
      });
    });
  }
}
