import { z } from 'zod';
import {
  checkOptions,
  countOption,
  flagOption,
  functionOption,
  positiveDurationOption,
  textOption,
} from '../core/options/schemas.js';
import { setupSchema } from '../pubsub/setup-schema.js';
import type { ProcessOptions } from './test-process.js';
import type { PubSubResources } from './test-pubsub.js';

export interface TestSettings extends ProcessOptions, PubSubResources {
  readonly patience: number;
  readonly maxCascade: number;
}

const shape = {
  configure: functionOption<NonNullable<ProcessOptions['configure']>>().optional(),
  http: flagOption.optional(),
  subscriptions: z.record(z.string(), setupSchema).default({}),
  topics: z.array(textOption).default([]),
  servers: z.array(z.unknown()).optional(),
  patience: positiveDurationOption.default(20_000),
  maxCascade: countOption().default(2000),
};

export function checkTestOptions(options: unknown): TestSettings {
  return checkOptions(shape, options, { of: 'TestApp' });
}
