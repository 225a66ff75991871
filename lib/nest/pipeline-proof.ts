import { type CallHandler, HttpException, UseFilters, UseInterceptors } from '@nestjs/common';
import { EventPattern, Payload } from '@nestjs/microservices';
import { map } from 'rxjs';
import { incompatible } from '../core/compatibility.js';
import { Result } from '../core/dispatch/result.js';
import type { Verdict } from '../core/policy.js';
import { buildPipeline, patternMetadataOf } from './internals.js';
import { pipelineHooks, throughPipeline } from './pipeline.js';

type Case = 'fine' | 'invalid' | 'failsLate';

const LATE_FAILURE = 'it failed after the handler';

function validate(payload: Case): Case {
  if (payload === 'invalid') throw new HttpException('invalid', 422);
  return payload;
}

function commit(payload: unknown): void {
  if (payload === 'failsLate') throw new Error(LATE_FAILURE);
}

class Probe {
  @EventPattern<string>('probe')
  @UseFilters({ catch: async () => undefined })
  @UseInterceptors({ intercept: (_: unknown, next: CallHandler) => next.handle().pipe(map(commit)) })
  handle(@Payload({ transform: validate }) payload: Case): Case {
    return payload;
  }
}

/** Shows on the installed Nest that the hooks see a handler's result, and errors that a filter then swallows. */
export async function provePipeline(): Promise<void> {
  const probe = new Probe();
  const invoke = throughPipeline(buildPipeline(probe, 'handle', pipelineHooks));
  const verdictOn = async (payload: Case): Promise<Verdict> => {
    const result = new Result({ abort: () => undefined });
    await result.follow(() => invoke({ payload, context: {}, result }));
    return result.verdict;
  };
  const seen = {
    "a handler's metadata": patternMetadataOf(Reflect.get(probe, 'handle'))?.isEvent,
    "a handler's result": (await verdictOn('fine')).outcome?.kind === 'ack',
    "a pipe's error": (await verdictOn('invalid')).failure?.invalid,
    "an interceptor's error": (await verdictOn('failsLate')).failure?.reason === LATE_FAILURE,
  };
  const unseen = Object.entries(seen).find(([, isSeen]) => !isSeen);
  if (unseen) throw incompatible('Nest', `${unseen[0]} cannot be seen`);
}
