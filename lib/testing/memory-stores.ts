import type { Clock } from '../core/clock.js';
import { MemoryServer, MemoryStore } from '../store/memory/memory-store.js';
import type { StoreConnector } from '../store/store.js';

/** Stands in for the app's Redis or PostgreSQL, and like them outlasts its processes. */
export class MemoryStores {
  private readonly server: MemoryServer;

  constructor(clock: Clock) {
    this.server = new MemoryServer(clock);
  }

  newProcess(): { connector: StoreConnector; sever(): void } {
    const stores: MemoryStore[] = [];
    const newStore = (): MemoryStore => stores[stores.push(new MemoryStore(this.server)) - 1];
    return { connector: () => newStore, sever: () => stores.forEach((store) => store.sever()) };
  }
}
