// Every use of Nest that its docs do not promise. Each is asserted where it is made, or proved by `provePipeline`.
import type { INestApplication, INestMicroservice, NestInterceptor, Type } from '@nestjs/common';
import { ApplicationConfig, type ModulesContainer, NestContainer } from '@nestjs/core';
import type { CustomTransportStrategy, MessageHandler } from '@nestjs/microservices';
import * as keys from '@nestjs/microservices/constants.js';
import { PatternHandler } from '@nestjs/microservices/enums/pattern-handler.enum.js';
import { MicroservicesModule } from '@nestjs/microservices/microservices-module.js';
import { EMPTY } from 'rxjs';
import { incompatible, requireMethods } from '../core/compatibility.js';

const NEST = 'Nest';

export type Method = (...args: never[]) => unknown;

/** What `@EventPattern` or `@MessagePattern` has put on a method. */
export interface PatternMetadata {
  /** A new array for each use of a decorator. */
  readonly patterns: readonly unknown[];
  readonly transport: unknown;
  readonly isEvent: boolean;
  readonly extras: Readonly<Record<string, unknown>>;
}

export function patternMetadataOf(method: unknown): PatternMetadata | undefined {
  if (typeof method !== 'function') return undefined;
  const read = (key: string): unknown => Reflect.getMetadata(key, method);
  const type = read(keys.PATTERN_HANDLER_METADATA);
  if (type === undefined) return undefined;
  return {
    patterns: read(keys.PATTERN_METADATA) as unknown[],
    transport: read(keys.TRANSPORT_METADATA),
    isEvent: type === PatternHandler.EVENT,
    extras: (read(keys.PATTERN_EXTRAS_METADATA) ?? {}) as PatternMetadata['extras'],
  };
}

/** The positions of the parameters that Nest fills in. With no parameter decorator, that is the first. */
export function filledParameters(controller: Type, key: string): number[] {
  const read = (host: object): Record<string, { index: number }> | undefined =>
    Reflect.getMetadata(keys.PARAM_ARGS_METADATA, host, key) as Record<string, { index: number }> | undefined;
  // A mixin helper copies `constructor` along with the methods.
  const declared = read(controller) ?? read((controller.prototype as object).constructor);
  return declared ? Object.values(declared).map(({ index }) => index) : [0];
}

/** Where we look into the pipelines of one server. `context` is the second argument of a pipeline's callback. */
export interface PipelineHooks {
  /** Gives the interceptors to run in place of those that Nest has found. */
  interceptors(found: NestInterceptor[]): NestInterceptor[];
  /** `next` applies the pipes and calls the method. */
  handler(context: unknown, next: () => Promise<unknown>): Promise<unknown>;
  pipeFailed(context: unknown, error: unknown): void;
  /** `runFilters` gives what the user's filter gave, or throws what it threw. Nest's default filter logs nothing. */
  filters(context: unknown, error: unknown, runFilters: () => unknown): unknown;
}

type ApplyPipes = (parameters: unknown[], ...args: unknown[]) => Promise<unknown> | undefined;

interface ExceptionsHandler {
  handle(error: unknown, host: { getArgs(): unknown[] }): unknown;
  handleUnknownError(): unknown;
}

/** `RpcContextCreator`. Each microservice has its own, with its own parts, so changing one touches no other transport. */
interface ContextCreator {
  create(instance: object, method: Method, module: string, key: string, ...rest: unknown[]): MessageHandler;
  createPipesFn(...args: unknown[]): ApplyPipes | null;
  readonly exceptionFiltersContext: { create(...args: unknown[]): ExceptionsHandler };
  readonly interceptorsConsumer: {
    intercept(
      interceptors: NestInterceptor[],
      args: unknown[],
      instance: object,
      method: Method,
      next: () => Promise<unknown>,
      type: string,
    ): unknown;
  };
}

interface PipelineBuilder {
  readonly listenersController?: { readonly contextCreator?: ContextCreator };
  register(container: NestContainer, inspector: undefined, config: ApplicationConfig, options: object): void;
  setupListeners(this: PipelineBuilder, container: unknown, server: object): void;
}

/** On the server and not in a WeakMap, since an instrumented app gives Nest a proxy of it. */
const HOOKING = Symbol('hooking');
type Hooked = { [HOOKING]?: Hooking } | undefined;

export interface Hooking {
  readonly hooks: PipelineHooks;
  /** For `addHandler`: whether the callback that it is given has the hooks. */
  isRegistering: boolean;
}

/** Nest 12's pre-request hooks stand between the interceptors and the filters. */
export const HAS_PRE_REQUEST_HOOKS = 'getGlobalPreRequestHooks' in ApplicationConfig.prototype;

const hookedCreators = new WeakSet<ContextCreator>();
let isInstalled = false;

/** Puts `hooks` into the pipelines that Nest builds for `server`, and no others. */
export function hookPipelinesOf(server: object, hooks: PipelineHooks): Readonly<Hooking> {
  const hooking: Hooking = { hooks, isRegistering: false };
  Object.assign(server, { [HOOKING]: hooking });
  if (!isInstalled) install();
  return hooking;
}

function install(): void {
  const builder = MicroservicesModule.prototype as unknown as PipelineBuilder;
  requireMethods(NEST, builder, 'setupListeners', 'register');
  const { setupListeners } = builder; // oxlint-disable-line typescript/unbound-method
  builder.setupListeners = function (...args) {
    const hooking = (args[1] as Hooked)?.[HOOKING];
    if (!hooking) return setupListeners.apply(this, args);
    hookedCreator(this, hooking.hooks);
    hooking.isRegistering = true;
    try {
      setupListeners.apply(this, args);
    } finally {
      hooking.isRegistering = false;
    }
  };
  isInstalled = true;
}

/** A method's pipeline, built as for a server but with none of the app's global enhancers. */
export function buildPipeline(instance: object, key: string, hooks: PipelineHooks): MessageHandler {
  const builder = new MicroservicesModule() as unknown as PipelineBuilder;
  builder.register(new NestContainer(), undefined, new ApplicationConfig(), {});
  return hookedCreator(builder, hooks).create(instance, Reflect.get(instance, key) as Method, '', key);
}

function hookedCreator(builder: PipelineBuilder, hooks: PipelineHooks): ContextCreator {
  const creator = builder.listenersController?.contextCreator as ContextCreator;
  if (hookedCreators.has(creator)) return creator;
  requireMethods(NEST, creator, 'create', 'createPipesFn');
  requireMethods(NEST, creator.interceptorsConsumer, 'intercept');
  requireMethods(NEST, creator.exceptionFiltersContext, 'create');
  hookedCreators.add(creator);
  keepMethodMetadata(creator);
  hookInterceptors(creator.interceptorsConsumer, hooks);
  hookPipes(creator, hooks);
  hookFilters(creator.exceptionFiltersContext, hooks);
  return creator;
}

/**
 * Nest finds a handler on the prototype, but reads its guards and pipes from the instance's method. Where that is bound,
 * spied on or proxied, it has none, and Nest would skip them.
 */
function keepMethodMetadata(creator: ContextCreator): void {
  const create = creator.create.bind(creator);
  creator.create = (instance, method, module, key, ...rest) => {
    const declared = Reflect.get(Object.getPrototypeOf(instance) as object, key) as Method;
    for (const name of declared === method ? [] : Reflect.getMetadataKeys(declared)) {
      if (!Reflect.hasMetadata(name, method)) Reflect.defineMetadata(name, Reflect.getMetadata(name, declared), method);
    }
    return create(instance, method, module, key, ...rest);
  };
}

function hookInterceptors(consumer: ContextCreator['interceptorsConsumer'], hooks: PipelineHooks): void {
  const intercept = consumer.intercept.bind(consumer);
  consumer.intercept = (interceptors, args, instance, method, next, type) =>
    intercept(hooks.interceptors(interceptors), args, instance, method, () => hooks.handler(args[1], next), type);
}

function hookPipes(creator: ContextCreator, hooks: PipelineHooks): void {
  const createPipesFn = creator.createPipesFn.bind(creator);
  creator.createPipesFn = (...parts) => {
    const applyPipes = createPipesFn(...parts);
    return (
      applyPipes &&
      ((parameters, ...args) => {
        const pending = applyPipes(parameters, ...args);
        pending?.catch((error: unknown) => hooks.pipeFailed(args[1], error));
        return pending;
      })
    );
  };
}

function hookFilters(filters: ContextCreator['exceptionFiltersContext'], hooks: PipelineHooks): void {
  const create = filters.create.bind(filters);
  filters.create = (...parts) => {
    const handler = create(...parts);
    const handle = handler.handle.bind(handler);
    handler.handleUnknownError = () => EMPTY;
    // Nest 12's third argument would make it log an RpcException.
    handler.handle = (error, host) => hooks.filters(host.getArgs()[1], error, () => handle(error, host));
    return handler;
  };
}

interface Initialisable {
  registerListeners(): void;
  setIsInitialized(isInitialized: boolean): void;
  setIsInitHookCalled(isCalled: boolean): void;
}

/** Builds the pipelines of a microservice's handlers, from the global enhancers that there are now. */
export function registerHandlers(microservice: INestMicroservice): void {
  requireMethods(NEST, microservice, 'registerListeners');
  (microservice as unknown as Initialisable).registerListeners();
}

/** Connects a microservice that waits for `registerHandlers`. Left deferred, Nest 11 would run the app's hooks twice. */
export function connectWithoutHandlers(app: INestApplication, strategy: CustomTransportStrategy): INestMicroservice {
  const microservice = app.connectMicroservice({ strategy }, { inheritAppConfig: true, deferInitialization: true });
  requireMethods(NEST, microservice, 'setIsInitialized', 'setIsInitHookCalled');
  (microservice as unknown as Initialisable).setIsInitialized(true);
  (microservice as unknown as Initialisable).setIsInitHookCalled(true);
  return microservice;
}

/** The transport ids of the app's microservices. */
export function connectedTransports(modules: ModulesContainer): unknown[] {
  const ids: unknown[] = [];
  modules
    .getRpcTargetRegistry?.<{ transportId?: unknown } | undefined>()
    .subscribe((server) => ids.push(server?.transportId))
    .unsubscribe();
  return ids;
}

/** Nest runs start-up hooks from the most distant module inward, and shutdown hooks outward. The root is at 1. */
export function startLastAndStopFirst(modules: ModulesContainer, type: Type): void {
  for (const module of modules.values()) {
    if (module.metatype !== type) continue;
    if (typeof module.distance !== 'number') throw incompatible(NEST, "its modules have no 'distance'");
    module.distance = -1;
  }
}

/** A `TestingModuleBuilder` compiles only once, since it owns its container. The copy has its module and overrides. */
export function copyOfBuilder<Builder extends object>(builder: Builder): Builder {
  type Parts = { metadataScanner?: unknown; container?: { contextOptions?: unknown }; applicationConfig: unknown };
  const { container, applicationConfig: _config, ...shared } = builder as unknown as Parts;
  if (!container || !shared.metadataScanner) throw incompatible(NEST, 'its TestingModuleBuilder cannot be copied');
  const create = builder.constructor as new (...parts: unknown[]) => Builder;
  const overrides = Object.entries(shared).map(([key, value]) => [key, value instanceof Map ? new Map(value) : value]);
  return Object.assign(new create(shared.metadataScanner, {}, container.contextOptions), Object.fromEntries(overrides));
}
