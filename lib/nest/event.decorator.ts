import { EventPattern } from '@nestjs/microservices';
import type { Pattern } from '../core/pattern.js';
import { attachInterceptor } from './outcome.interceptor.js';

/** `@EventPattern` for one transport. It attaches the interceptor too, for servers that are made without a module. */
export function eventDecorator(transport: symbol, pattern: Pattern, options: object = {}): MethodDecorator {
  return (target, key, descriptor) => {
    EventPattern<Pattern>(pattern, transport, options)(target, key, descriptor);
    attachInterceptor(descriptor.value as object);
  };
}
