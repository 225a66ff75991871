import type { RetryRecord, RetryStore, ShelvedLetter } from 'nestjs-outcomes/mqtt';

/** A user's own store, which a test can look into and break. It outlives the services that use it. */
export class TestStore implements RetryStore {
  readonly records = new Map<string, RetryRecord>();
  readonly shelf: ShelvedLetter[] = [];
  parks = 0;
  mostRecords = 0;
  isBroken = false;
  grantsClaims = true;

  async open(): Promise<void> {}
  async close(): Promise<void> {}

  watch(holder: Parameters<RetryStore['watch']>[0]): void {
    holder.take([...this.records.values()].filter(({ handler }) => holder.serves(handler)));
  }

  async park(record: RetryRecord): Promise<void> {
    this.check();
    this.parks++;
    this.records.set(record.id, record);
    this.mostRecords = Math.max(this.mostRecords, this.records.size);
  }

  async claim({ id }: RetryRecord): Promise<boolean> {
    this.check();
    return this.grantsClaims && this.records.has(id);
  }

  async clear({ id }: RetryRecord): Promise<void> {
    this.check();
    this.records.delete(id);
  }

  async shelve(letter: ShelvedLetter): Promise<void> {
    this.check();
    this.shelf.push(letter);
  }

  problem(): undefined {
    return undefined;
  }

  private check(): void {
    if (this.isBroken) throw new Error('the disk is full');
  }
}
