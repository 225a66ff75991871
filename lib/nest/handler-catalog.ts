import type { Type } from '@nestjs/common';
import type { DiscoveryService, MetadataScanner } from '@nestjs/core';
import { isOurTransport } from '../core/transport.js';
import { EVENT_HANDLER, METADATA } from './metadata.js';
import { attachInterceptor, attachLast } from './outcome.interceptor.js';
import { lastGuard } from './pipeline-probes.js';

type ControllerWrapper = ReturnType<DiscoveryService['getControllers']>[number];

/** A decorated method that one of our servers may be given. */
export interface HandlerSource {
  /** `Class.method` */
  readonly label: string;
  readonly controller: ControllerWrapper;
  readonly key: string;
  readonly method: (...args: unknown[]) => unknown;
  readonly transport: symbol | undefined;
  readonly isEvent: boolean;
  /** The decorator's options. Nest hands this same object to `addHandler`. */
  readonly extras: Readonly<Record<string, unknown>>;
}

/** Finds the handlers, and attaches our enhancers. It must run before Nest builds their pipelines. */
export function catalogHandlers(discovery: DiscoveryService, scanner: MetadataScanner): HandlerSource[] {
  const sources = discovery.getControllers().flatMap((controller) => {
    const prototype = (controller.metatype as Type | null)?.prototype as Record<string, HandlerSource['method']>;
    return scanner.getAllMethodNames(prototype).flatMap((key): HandlerSource[] => {
      const method = prototype[key];
      const type: unknown = Reflect.getMetadata(METADATA.handlerType, method);
      const transport: unknown = Reflect.getMetadata(METADATA.transport, method);
      if (type === undefined || (transport !== undefined && !isOurTransport(transport))) return [];
      const extras = (Reflect.getMetadata(METADATA.extras, method) ?? {}) as HandlerSource['extras'];
      const label = `${String(controller.name)}.${key}`;
      return [{ label, controller, key, method, transport, extras, isEvent: type === EVENT_HANDLER }];
    });
  });
  for (const { method } of sources.filter(({ isEvent }) => isEvent)) {
    attachInterceptor(method);
    attachLast(METADATA.guards, lastGuard, method);
  }
  return sources;
}
