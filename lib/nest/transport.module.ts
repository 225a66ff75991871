import { ConfigurableModuleBuilder, type ConfigurableModuleCls, type Provider } from '@nestjs/common';
import { OutcomesCoreModule, OutcomesLifecycleModule } from './core.module.js';
import { type ModuleContext, OUTCOMES_APP, type OutcomesApp } from './outcomes-app.js';

export interface ModuleExtras {
  /** Names this connection, where an app has several to one kind of broker. In `forRootAsync` it stands at the top. */
  connection?: string;
}

interface Part<Options> {
  new (options: Options, context?: ModuleContext): unknown;
  named(connection: string): string;
}

/** The base of a transport's module: `forRoot` and `forRootAsync`, which provide its server and publisher everywhere. */
export function transportModule<Options>(
  server: Part<Options>,
  publisher: Part<Options>,
): ConfigurableModuleCls<Options, 'forRoot', 'create', ModuleExtras> {
  const optionsInjectionToken = Symbol(`${server.name} options`);
  return new ConfigurableModuleBuilder<Options>({ optionsInjectionToken })
    .setClassMethodName('forRoot')
    .setExtras<ModuleExtras>({ connection: undefined }, (definition, { connection }) => {
      const providers = [server, publisher].map((part): Provider => ({
        provide: connection === undefined ? part : part.named(connection),
        inject: [optionsInjectionToken, OUTCOMES_APP],
        useFactory: (options: Options, app: OutcomesApp) => new part(options, { app, connection }),
      }));
      return {
        ...definition,
        global: true,
        imports: [...(definition.imports ?? []), OutcomesCoreModule, OutcomesLifecycleModule],
        providers: [...(definition.providers ?? []), ...providers],
        exports: [...providers, OutcomesCoreModule],
      };
    })
    .build().ConfigurableModuleClass;
}
