import type { FaultKind } from './history.js';
import { draw } from './random.js';
import type { Scenario } from './scenario.js';

export interface PlannedFault {
  readonly kind: FaultKind;
  readonly replica: number;
  /** How long the process, the connection or the broker stays away. */
  readonly outage: number;
}

type Plan = Pick<Scenario, 'seed' | 'faults' | 'kinds' | 'replicas' | 'longestOutage'>;

/** Deals the kinds in shuffled rounds, so that even a short run meets each of them. */
export function scheduleFaults({ seed, faults, kinds, replicas, longestOutage }: Plan): PlannedFault[] {
  return Array.from({ length: faults }, (_, index) => {
    const round = Math.floor(index / kinds.length);
    const rank = (kind: FaultKind): number => draw(seed, 'kind', round, kind);
    return {
      kind: kinds.toSorted((a, b) => rank(a) - rank(b))[index % kinds.length],
      replica: Math.floor(draw(seed, 'replica', index) * replicas),
      outage: Math.round(draw(seed, 'outage', index) * longestOutage),
    };
  });
}
