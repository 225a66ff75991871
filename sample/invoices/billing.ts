import { Injectable } from '@nestjs/common';
import type { Duration } from 'nestjs-outcomes';

export interface Invoice {
  id: string;
  /** What the stand-in below answers when it is first asked. */
  readyIn?: Duration;
}

/** Stands in for a billing system, which has an invoice ready when it is asked for the second time. */
@Injectable()
export class Billing {
  private readonly asked = new Set<string>();

  /** How long the invoice will take, or undefined once it is ready. */
  async timeUntilReady({ id, readyIn }: Invoice): Promise<Duration | undefined> {
    if (this.asked.has(id)) return undefined;
    this.asked.add(id);
    return readyIn;
  }
}
