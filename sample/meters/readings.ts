import { Injectable } from '@nestjs/common';

export interface Reading {
  meter: number;
  kwh: number;
}

export class WriteTimeout extends Error {}

/** Stands in for a database, whose first two writes for each meter time out. */
@Injectable()
export class Readings {
  private readonly writes = new Map<number, number>();

  async write({ meter }: Reading): Promise<void> {
    const times = (this.writes.get(meter) ?? 0) + 1;
    this.writes.set(meter, times);
    if (times <= 2) throw new WriteTimeout('the write timed out');
  }
}
