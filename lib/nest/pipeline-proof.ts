import {
  type CallHandler,
  type ExecutionContext,
  HttpException,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { EventPattern, Payload } from '@nestjs/microservices';
import { map } from 'rxjs';
import { incompatible } from '../core/compatibility.js';
import { Result } from '../core/dispatch/result.js';
import type { Verdict } from '../core/policy.js';
import { buildPipeline, patternMetadataOf } from './internals.js';
import { callPipeline, pipelineHooks } from './pipeline.js';

type Case = 'fine' | 'refused' | 'invalid' | 'failsLate';

const FAILURE = 'the probe has failed';

function canActivate(context: ExecutionContext): boolean {
  if (context.getArgByIndex(0) === 'refused') throw new Error(FAILURE);
  return true;
}

function validate(payload: Case): Case {
  if (payload === 'invalid') throw new HttpException('invalid', 422);
  return payload;
}

function commit(payload: unknown): void {
  if (payload === 'failsLate') throw new Error(FAILURE);
}

class Probe {
  @EventPattern<string>('probe')
  @UseFilters({ catch: async () => undefined })
  @UseGuards({ canActivate })
  @UseInterceptors({ intercept: (_: unknown, next: CallHandler) => next.handle().pipe(map(commit)) })
  handle(@Payload({ transform: validate }) payload: Case): Case {
    return payload;
  }
}

/** Shows on the installed Nest that the hooks see a handler's result, and errors that a filter then swallows. */
export async function provePipeline(): Promise<void> {
  const probe = new Probe();
  const callback = buildPipeline(probe, 'handle', pipelineHooks);
  const verdictOn = async (payload: Case): Promise<Verdict> => {
    const result = new Result({ interrupt: () => undefined, resume: () => undefined });
    await result.follow(() => callPipeline(callback, { payload, context: {}, result }));
    return result.verdict;
  };
  const seen = {
    "a handler's metadata": patternMetadataOf(Reflect.get(probe, 'handle'))?.isEvent,
    "a handler's result": (await verdictOn('fine')).outcome?.kind === 'ack',
    "a guard's error": (await verdictOn('refused')).failure?.reason === FAILURE,
    "a pipe's error": (await verdictOn('invalid')).failure?.invalid,
    "an interceptor's error": (await verdictOn('failsLate')).failure?.reason === FAILURE,
  };
  const unseen = Object.entries(seen).find(([, isSeen]) => !isSeen);
  if (unseen) throw incompatible('Nest', `${unseen[0]} cannot be seen`);
}
