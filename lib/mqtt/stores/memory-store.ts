import { OutcomesError } from '../../core/errors.js';
import type { RetryRecord, RetryStore, StoreContext } from './retry-store.js';

/** No store: retries wait in the process alone, and a dead letter with no topic is only announced. */
export class MemoryStore implements RetryStore {
  private readonly ids = new Set<string>();
  private context: StoreContext | undefined;

  async open(context: StoreContext): Promise<void> {
    this.context = context;
  }

  watch(): void {}

  async park({ id }: RetryRecord): Promise<void> {
    this.ids.add(id);
  }

  async claim(): Promise<boolean> {
    return true;
  }

  async clear({ id }: RetryRecord): Promise<void> {
    this.ids.delete(id);
  }

  async shelve({ handler }: { handler: string }, isPublished = false): Promise<void> {
    if (isPublished) return;
    const text = "retryStore: 'memory' has no shelf, so a dead letter that no deadLetterTopic took is lost.";
    this.context?.report(new OutcomesError('LETTER_DISCARDED', text, { handler }));
  }

  problem(): undefined {
    return undefined;
  }

  async close(): Promise<void> {
    if (this.ids.size === 0) return;
    const text = `${this.ids.size} waiting retries are lost, as the server is closing and retryStore is 'memory'.`;
    this.ids.clear();
    this.context?.report(new OutcomesError('RETRIES_LOST', text));
  }
}
