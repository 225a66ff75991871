import { Inject, Injectable } from '@nestjs/common';
import type { HealthStatus, ServerHealth } from '../core/health.js';
import { OUTCOMES_APP, type OutcomesApp } from './outcomes-app.js';

export type OutcomesHealthResult = Record<
  string,
  { status: 'up' | 'down'; state: HealthStatus; handlers: ServerHealth['handlers'] }
>;

/** Gives the health of every server that the app uses, in the form that Terminus's `check` takes. */
@Injectable()
export class OutcomesHealthIndicator {
  constructor(@Inject(OUTCOMES_APP) private readonly app: OutcomesApp) {}

  /** A degraded server passes unless `failWhenDegraded` is set: restarting a pod does not bring a broker back. */
  check(options: { failWhenDegraded?: boolean } = {}): OutcomesHealthResult {
    const results = this.app.servers
      .filter(({ isInUse }) => isInUse)
      .map((server) => {
        const { status: state, handlers } = server.health();
        const fails = state === 'down' || (state === 'degraded' && options.failWhenDegraded);
        return [server.label, { status: fails ? 'down' : 'up', state, handlers }] as const;
      });
    return Object.fromEntries(results);
  }
}
