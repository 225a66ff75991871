import { z } from 'zod';
import { ConfigurationError } from '../core/errors.js';
import { checkOptions, handlerShape, option, readFlag, textOption } from '../core/options/schemas.js';
import { safeText } from '../core/safe-text.js';
import { filterFault, FilterIndex, splitShare, topicFault } from './connection/topics.js';
import type { MqttHandlerSettings } from './settings.js';

const DEFAULT_TIMEOUT = 600_000;
const MAX_ERRORS = 100;

function isTopic(value: unknown): value is string {
  return typeof value === 'string' && topicFault(value) === undefined;
}

export const topicOption = option('a topic, with no wildcard and no control character', (value) =>
  isTopic(value) ? value : undefined,
);

/** The schemas of `MqttHandlerDefaults`. */
export const handlerDefaultsShape = {
  ...handlerShape,
  timeout: handlerShape.timeout.default(DEFAULT_TIMEOUT),
  deadLetterTopic: topicOption.optional(),
  qos: option(
    '0 or 1 (QoS 2 is confirmed before a handler runs, so a crash would lose it; QoS 2 publishers arrive at 1)',
    (value) => ([0, 1] as const).find((qos) => value === qos || value === String(qos)),
  ).default(1),
  group: option("a name with no '/', '+' or '#', or false for none", (value) => {
    if (readFlag(value) === false) return false;
    return isTopic(value) && !value.includes('/') ? value : undefined;
  }).optional(),
  retained: z.enum(['deliver', 'skip'], "give 'deliver' or 'skip'").default('deliver'),
  retryTopic: option(
    'true, false, or a topic with no wildcard',
    (value) => readFlag(value) ?? (isTopic(value) ? value : undefined),
  ).optional(),
};

const ownShape = { ...handlerDefaultsShape, topic: textOption.optional() };

export function checkHandlerOptions(
  options: Readonly<Record<string, unknown>>,
  { name, pattern }: { name: string; pattern: string },
): MqttHandlerSettings {
  const checked = checkOptions(ownShape, options, { handler: name });
  const given = checked.topic ?? pattern;
  const fault = filterFault(given);
  if (fault) throw new ConfigurationError(`'${safeText(given)}' is no MQTT topic or filter: ${fault}.`, name);

  const { group: namedGroup, filter: topic } = splitShare(given);
  const group = namedGroup ?? (checked.group || undefined);
  const retryTopic = checked.retryTopic ?? (isTopic(topic) && group === undefined);
  const { deadLetterTopic } = checked;
  if (deadLetterTopic !== undefined && (deadLetterTopic === retryTopic || matches(topic, deadLetterTopic))) {
    throw new ConfigurationError(
      `option 'deadLetterTopic' is '${deadLetterTopic}', which it subscribes to itself, so its dead letters ` +
        `would come straight back. Give a topic outside '${topic}' and its 'retryTopic'.`,
      name,
    );
  }
  return { ...checked, topic, group, retryTopic, maxErrors: MAX_ERRORS };
}

function matches(filter: string, topic: string): boolean {
  const index = new FilterIndex<true>();
  index.add(filter, true);
  return index.match(topic).length > 0;
}
