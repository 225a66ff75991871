import { randomUUID } from 'node:crypto';
import type { Clock } from '../../core/clock.js';
import { encodeRecord } from '../../store/record-format.js';
import type { RetryRecord } from '../../store/record.js';
import type { Areas } from './areas.js';
import { Presence } from './presence.js';
import type { StoreConnection } from './store-connection.js';

/** Records for whichever replica has their handler, under an owner that is made up for them. */
export class Offer {
  private readonly presence: Presence;

  constructor(
    connection: StoreConnection,
    private readonly areas: Areas,
    clock: Clock,
  ) {
    this.presence = new Presence(`~${randomUUID()}`, connection, clock, () => true);
  }

  async put(records: readonly RetryRecord[]): Promise<void> {
    if (records.length === 0) return;
    // Marked first, so that they are found even if this process dies half way.
    await this.presence.ensure();
    const area = `waiting/${this.presence.owner}` as const;
    await Promise.all(records.map((record) => this.areas.put(area, { id: record.id, bytes: encodeRecord(record) })));
  }

  /** Lets one replica adopt them all, which keeps their order. */
  close(): Promise<void> {
    return this.presence.leave();
  }
}
