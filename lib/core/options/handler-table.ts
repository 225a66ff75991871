import type { Handler } from '../dispatch/dispatcher.js';
import { ConfigurationError } from '../errors.js';
import type { HandlerSettings } from './handler-options.js';
import type { Invoke } from '../dispatch/invocation.js';
import type { ModuleSettings, Transport } from '../transport.js';

type Options = Readonly<Record<string, unknown>>;

/** One server's handlers. Options come from the server's defaults, then the handler, then `handlers`. */
export class HandlerTable<Settings extends HandlerSettings> {
  private readonly byName = new Map<string, Handler<Settings>>();
  private readonly defaults: Options;

  constructor(
    private readonly transport: Transport<Settings, never>,
    private readonly serverOptions: object,
    private readonly overrides: ModuleSettings['handlers'],
  ) {
    this.defaults = Object.fromEntries(
      Object.entries(serverOptions).filter(([key]) => transport.handlerKeys.includes(key)),
    );
  }

  get all(): Handler<Settings>[] {
    return [...this.byName.values()];
  }

  add(pattern: string, options: Options, invoke: Invoke): Handler<Settings> {
    const { name = pattern, connection: _connection, ...own } = options;
    if (typeof name !== 'string' || name === '') {
      throw new ConfigurationError(`its name and its pattern must be text that is not empty.`, pattern);
    }
    if (this.byName.has(name)) {
      throw new ConfigurationError(`two handlers have this identity. Give each a different 'name' option.`, name);
    }
    const layers = [this.defaults, own, this.overrideFor(pattern), this.overrideFor(name)];
    // An unset environment variable gives undefined, which must not hide the layer below.
    const merged = Object.fromEntries(layers.flatMap(Object.entries).filter(([, value]) => value !== undefined));
    const settings = this.transport.handlerSettings(merged, { name, pattern }, this.serverOptions);
    const handler = { name, pattern, invoke, settings };
    this.byName.set(name, handler);
    return handler;
  }

  remove(name: string): void {
    this.byName.delete(name);
  }

  /** An override that matches nothing is a misspelling. */
  checkOverrides(): void {
    const known = new Set(this.all.flatMap(({ name, pattern }) => [name, pattern]));
    const stray = Object.keys(this.overrides).find((key) => !known.has(key));
    if (stray === undefined) return;
    throw new ConfigurationError(
      `${this.transport.label}Server: option 'handlers' has '${stray}', which is no handler's name or pattern. ` +
        `The handlers are: ${[...this.byName.keys()].join(', ') || 'none'}.`,
    );
  }

  private overrideFor(key: string): Options {
    return Object.hasOwn(this.overrides, key) ? this.overrides[key] : {};
  }
}
