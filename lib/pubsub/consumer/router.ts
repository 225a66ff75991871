import { isDeepStrictEqual } from 'node:util';
import { envelopePattern } from '../../core/codec.js';
import { ConfigurationError } from '../../core/errors.js';
import { patternText } from '../../core/pattern.js';
import { safeText } from '../../core/safe-text.js';
import { resourceNameFault } from '../client/names.js';
import type { PubSubRoute } from './context.js';
import type { Content, Destination } from './message.js';

const SHARED_OPTIONS = [
  'routeBy',
  'ackExtension',
  'maxOutstanding',
  'maxOutstandingBytes',
  'extraHeld',
  'streams',
] as const;

/** Fails for a name that the service would refuse. */
export function checkNames({ name: handler, settings }: PubSubRoute): void {
  const { subscription, deadLetterTopic, createWithTopic } = settings;
  const names = [
    ['its subscription', subscription, 'subscriptions'],
    ["option 'deadLetterTopic'", deadLetterTopic, 'topics'],
    ["option 'createWithTopic'", createWithTopic?.topic, 'topics'],
    ["option 'createWithTopic.deadLetterPolicy.topic'", createWithTopic?.deadLetterPolicy?.topic, 'topics'],
  ] as const;
  for (const [what, name, kind] of names) {
    const fault = name !== undefined && resourceNameFault(name, kind);
    const hint = kind === 'subscriptions' ? " If it is a route, name the subscription in 'routedIn'." : '';
    if (fault) throw new ConfigurationError(`${what} is '${safeText(name)}': ${fault}.${hint}`, handler);
  }
  if (deadLetterTopic !== undefined && deadLetterTopic === createWithTopic?.topic) {
    throw new ConfigurationError(
      `option 'deadLetterTopic' is '${deadLetterTopic}', the topic that it reads, so letters would loop. Name another.`,
      handler,
    );
  }
}

/** The handlers of one subscription: a single one, or with `routedIn` any number. */
export class Router {
  private readonly byPattern = new Map<string, PubSubRoute>();
  private readonly toFirst: Destination;

  /** `first` also takes what has no route, as an invalid message. */
  constructor(readonly first: PubSubRoute) {
    this.byPattern.set(first.pattern, first);
    this.toFirst = { route: first };
  }

  get routes(): PubSubRoute[] {
    return [...this.byPattern.values()];
  }

  add(route: PubSubRoute): void {
    const fault = this.conflictWith(route);
    if (fault) throw new ConfigurationError(fault, route.name);
    this.byPattern.set(route.pattern, route);
  }

  remove(route: PubSubRoute): void {
    this.byPattern.delete(route.pattern);
  }

  find({ attributes, data }: Content): Destination {
    const { isRouted, routeBy } = this.first.settings;
    if (!isRouted) return this.toFirst;
    const named = Object.hasOwn(attributes, routeBy) && attributes[routeBy];
    const pattern = named || (data.length > 0 ? envelopePattern(data) : undefined);
    const route =
      pattern === undefined ? undefined : (this.byPattern.get(pattern) ?? this.byPattern.get(normalForm(pattern)));
    if (route) return { route };
    const fault =
      pattern === undefined
        ? `it names no route: it has no '${routeBy}' attribute, and its body is not Nest's envelope`
        : `no handler has the route '${safeText(pattern.slice(0, 200))}'`;
    return { route: this.first, fault };
  }

  private conflictWith({ pattern, settings }: PubSubRoute): string | undefined {
    const shares = (other: PubSubRoute): string => `it shares '${settings.subscription}' with '${other.name}'`;
    const rival = settings.isRouted && this.first.settings.isRouted ? this.byPattern.get(pattern) : this.first;
    if (rival) {
      return `${shares(rival)}, and only one would get each message. Give each a subscription, or a route in 'routedIn'.`;
    }
    const differing = SHARED_OPTIONS.find((option) => settings[option] !== this.first.settings[option]);
    if (differing) return `${shares(this.first)}, but option '${differing}' differs. Give both the same value.`;
    const { createWithTopic: setup } = settings;
    const creator = this.routes.find((route) => route.settings.createWithTopic);
    if (!setup || !creator || isDeepStrictEqual(setup, creator.settings.createWithTopic)) return undefined;
    return `${shares(creator)}, but option 'createWithTopic' differs. Give both the same value.`;
  }
}

/** A producer may write an object pattern with its keys in any order. */
function normalForm(pattern: string): string {
  try {
    return pattern.startsWith('{') ? patternText(JSON.parse(pattern)) : pattern;
  } catch {
    return pattern;
  }
}
