import { Injectable } from '@nestjs/common';

export interface Payment {
  id: string;
}

/** Stands in for a bank, which settles a payment when it is asked for the third time. */
@Injectable()
export class Bank {
  private readonly asked = new Map<string, number>();

  async hasSettled({ id }: Payment): Promise<boolean> {
    const times = (this.asked.get(id) ?? 0) + 1;
    this.asked.set(id, times);
    return times >= 3;
  }
}
