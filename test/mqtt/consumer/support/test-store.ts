import { systemClock } from '../../../../lib/core/clock.js';
import { MemoryServer, MemoryStore } from '../../../../lib/store/memory/memory-store.js';
import type { RetryRecord, ShelvedLetter } from '../../../../lib/store/record.js';
import type { Store } from '../../../../lib/store/store.js';
import { NEW_STORE } from '../../../../lib/store/token.js';

/** A store that a test can look into and break. It outlives the services that use it. */
export class TestStore {
  readonly records = new Map<string, RetryRecord>();
  readonly shelf: ShelvedLetter[] = [];
  parks = 0;
  mostRecords = 0;
  isBroken = false;
  /** Runs before each claim, as another replica might. */
  beforeClaim: ((store: Store, request: Parameters<Store['claim']>[0]) => unknown) | undefined;
  private readonly server = new MemoryServer(systemClock);

  /** Where it is not `isShared`, the limits are those of a store that is kept in memory. */
  constructor(private readonly isShared = true) {}

  [NEW_STORE](): Store {
    const store = new MemoryStore(this.server);
    const [write, claim] = [store.write.bind(store), store.claim.bind(store)];
    const overrides: Partial<Store> = {
      isShared: this.isShared,
      claim: async (request) => {
        this.check();
        await this.beforeClaim?.({ claim } as Store, request);
        return claim(request);
      },
      write: async (changes) => {
        const { put = [], hold = [], shelve = [], remove = [] } = changes;
        this.check();
        for (const record of [...put, ...hold]) this.records.set(record.id, record);
        this.parks += put.length + hold.length;
        this.mostRecords = Math.max(this.mostRecords, this.records.size);
        this.shelf.push(...shelve);
        for (const { id } of remove) this.records.delete(id);
        await write(changes);
      },
    };
    return Object.assign(store, overrides);
  }

  private check(): void {
    if (this.isBroken) throw new Error('the disk is full');
  }
}
