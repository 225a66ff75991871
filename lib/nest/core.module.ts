import { Inject, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import {
  APP_GUARD,
  ApplicationConfig,
  DiscoveryModule,
  DiscoveryService,
  MetadataScanner,
  ModulesContainer,
} from '@nestjs/core';
import { type Runtime, RUNTIME, systemRuntime } from '../core/runtime.js';
import { loadTelemetry } from '../core/telemetry/api.js';
import { catalogHandlers } from './handler-catalog.js';
import { OutcomesHealthIndicator } from './health.indicator.js';
import { OUTCOMES_APP, OutcomesApp } from './outcomes-app.js';
import { appConfigGuard } from './pipeline-probes.js';

/** Holds what the transports of one app share. */
@Module({
  imports: [DiscoveryModule],
  providers: [
    { provide: RUNTIME, useValue: systemRuntime },
    { provide: APP_GUARD, useValue: appConfigGuard },
    {
      provide: OUTCOMES_APP,
      inject: [RUNTIME, DiscoveryService, MetadataScanner, ApplicationConfig],
      useFactory: async (
        runtime: Runtime,
        discovery: DiscoveryService,
        scanner: MetadataScanner,
        config: ApplicationConfig,
      ): Promise<OutcomesApp> => {
        await loadTelemetry();
        return new OutcomesApp(runtime, catalogHandlers(discovery, scanner), config);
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
    // Nest runs start-up hooks from the most distant module inward, and shutdown hooks outward. The root is at 1.
    for (const module of modules.values()) {
      if (module.metatype === OutcomesLifecycleModule) module.distance = -1;
    }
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
