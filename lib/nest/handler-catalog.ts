import type { Type } from '@nestjs/common';
import type { DiscoveryService, MetadataScanner } from '@nestjs/core';
import { type PatternMetadata, patternMetadataOf } from './internals.js';

/** A controller's method that Nest offers to the microservices. */
export interface HandlerSource extends PatternMetadata {
  /** `Class.method` */
  readonly label: string;
  readonly controller: Type;
  readonly key: string;
  /** The name of the module that lists the controller. */
  readonly module: string;
}

export function catalogHandlers(discovery: DiscoveryService, scanner: MetadataScanner): HandlerSource[] {
  return discovery.getControllers().flatMap(({ metatype, host }) => {
    const controller = metatype as Type;
    const prototype = controller.prototype as Record<string, unknown>;
    return scanner.getAllMethodNames(prototype).flatMap((key) => {
      const metadata = patternMetadataOf(prototype[key]);
      const label = `${controller.name}.${key}`;
      return metadata ? [{ ...metadata, label, controller, key, module: String(host?.name) }] : [];
    });
  });
}
