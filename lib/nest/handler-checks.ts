import { Transport } from '@nestjs/microservices';
import { ConfigurationError } from '../core/errors.js';
import { transportLabel } from '../core/transport.js';
import type { HandlerSource } from './handler-catalog.js';
import { filledParameters, type Method } from './internals.js';

export interface ServerIdentity {
  readonly transportId?: Transport | symbol;
  /** The transport of Nest's own for the same broker. */
  readonly replaces: Transport | undefined;
  /** As in `MqttServer` or `MqttServer:edge`. */
  readonly label: string;
  readonly connection: string | undefined;
  /** Whether Nest has been given it as a strategy. */
  readonly isInUse: boolean;
}

/** Whether Nest gives the handler to this server, once that is connected. */
export function isFor(server: ServerIdentity, { transport, isEvent, extras }: HandlerSource): boolean {
  return isEvent && (transport ?? server.transportId) === server.transportId && extras.connection === server.connection;
}

/** Fails for a handler of `server` that would be served twice, or not at all. */
export function checkHandlers(
  sources: readonly HandlerSource[],
  server: ServerIdentity,
  servers: readonly ServerIdentity[],
): void {
  const kindsInUse = new Set(servers.filter(({ isInUse }) => isInUse).map(({ transportId }) => transportId));
  const firstUses = new Map<unknown, HandlerSource>();
  for (const source of sources) {
    const { label, transport, isEvent, extras, patterns } = source;
    const fail = (text: string): never => {
      throw new ConfigurationError(text, label);
    };
    const twin = firstUses.get(patterns);
    if (twin && isFor(server, source)) fail(servedTwice(twin, source));
    firstUses.set(patterns, source);
    if (transport === undefined && isEvent && kindsInUse.size > 1) {
      fail('it names no transport, and both servers are running. Use @PubSubEvent or @MqttEvent.');
    }
    if (transport !== server.transportId) continue;
    if (!isEvent) fail(`${server.label} serves events, not @MessagePattern. Keep send() on another transport.`);
    if (servers.some((candidate) => isFor(candidate, source))) continue;
    fail(
      typeof extras.connection === 'string'
        ? `option 'connection' is '${extras.connection}', which no module has. Give it to forRoot or forRootAsync.`
        : `it has no 'connection' option, and every module of its transport has one. Name the one that serves it.`,
    );
  }
}

function servedTwice(first: HandlerSource, second: HandlerSource): string {
  return first.controller === second.controller
    ? `${first.controller.name} is in the controllers of both ${first.module} and ${second.module}. List it once.`
    : `it is the same method as ${first.label}, so it would be served twice. Keep it on one of the two controllers.`;
}

/** What is very likely a mistake, and yet can be meant. `connected` has the transport ids of the app's microservices. */
export function handlerWarnings(
  sources: readonly HandlerSource[],
  servers: readonly ServerIdentity[],
  connected: readonly unknown[],
): string[] {
  return sources.flatMap((source) => {
    const warning = servers.some((server) => isFor(server, source))
      ? unfilledParameter(source)
      : absentTransport(source, servers, connected);
    return warning ? `Handler '${source.label}': ${warning}` : [];
  });
}

function unfilledParameter({ controller, key }: HandlerSource): string | undefined {
  const filled = filledParameters(controller, key);
  const { length } = Reflect.get(controller.prototype as object, key) as Method;
  const index = [...Array(Math.max(length, ...filled)).keys()].find((position) => !filled.includes(position));
  if (index === undefined) return undefined;
  return `its parameter ${index + 1} has no decorator, so it will be undefined. Give it @Payload() or @Ctx().`;
}

function absentTransport(
  { transport, isEvent }: HandlerSource,
  servers: readonly ServerIdentity[],
  connected: readonly unknown[],
): string | undefined {
  if (!isEvent || connected.includes(transport)) return undefined;
  const label = transportLabel(transport);
  if (label !== undefined && !servers.some(({ transportId }) => transportId === transport)) {
    return `nothing serves it, as the app does not import ${label}Module.`;
  }
  const ours = servers.find(({ replaces }) => replaces !== undefined && replaces === transport);
  if (!ours) return undefined;
  return (
    `it names Transport.${Transport[transport as Transport]}, which is Nest's own transport, and the app has no such ` +
    `server. To have ${ours.label} serve it, use that transport's typed decorator.`
  );
}
