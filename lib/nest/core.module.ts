import { Inject, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { DiscoveryModule, DiscoveryService, MetadataScanner, ModulesContainer } from '@nestjs/core';
import { type Runtime, RUNTIME, systemRuntime } from '../core/runtime.js';
import { loadTelemetry } from '../core/telemetry/api.js';
import { catalogHandlers } from './handler-catalog.js';
import { OutcomesHealthIndicator } from './health.indicator.js';
import { startLastAndStopFirst } from './internals.js';
import { OUTCOMES_APP, OutcomesApp } from './outcomes-app.js';

/** Holds what the transports of one app share. */
@Module({
  imports: [DiscoveryModule],
  providers: [
    { provide: RUNTIME, useValue: systemRuntime },
    {
      provide: OUTCOMES_APP,
      inject: [RUNTIME, DiscoveryService, MetadataScanner, ModulesContainer],
      useFactory: async (
        runtime: Runtime,
        discovery: DiscoveryService,
        scanner: MetadataScanner,
        modules: ModulesContainer,
      ): Promise<OutcomesApp> => {
        await loadTelemetry();
        return new OutcomesApp(runtime, catalogHandlers(discovery, scanner), discovery, modules);
      },
    },
    OutcomesHealthIndicator,
  ],
  exports: [OUTCOMES_APP, OutcomesHealthIndicator],
})
export class OutcomesCoreModule {}

/**
 * Opens intake after every other module has bootstrapped, and drains before any is destroyed.
 * It must stay non-global and export nothing, or Nest would order it by who injects from it.
 */
@Module({ imports: [OutcomesCoreModule] })
export class OutcomesLifecycleModule implements OnApplicationBootstrap, OnModuleDestroy {
  constructor(
    @Inject(OUTCOMES_APP) private readonly app: OutcomesApp,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    startLastAndStopFirst(modules, OutcomesLifecycleModule);
  }

  async onApplicationBootstrap(): Promise<void> {
    // Again, for an SDK that a provider has started since.
    await loadTelemetry();
    await this.app.bootstrap();
  }

  onModuleDestroy(): Promise<void> {
    return this.app.drain();
  }
}
