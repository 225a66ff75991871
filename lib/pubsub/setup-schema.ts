import { z } from 'zod';
import { countOption, flagOption, textOption } from '../core/options/schemas.js';

/** The schema of `SubscriptionSetup`, apart from it so that zod stays out of the public types. */
export const setupSchema = z.strictObject({
  topic: textOption,
  ordering: flagOption.optional(),
  exactlyOnce: flagOption.optional(),
  filter: textOption.optional(),
  deadLetterPolicy: z.strictObject({ topic: textOption, maxAttempts: countOption(5, 100).optional() }).optional(),
});
