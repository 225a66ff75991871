import { constants, openSync, readSync, writeSync } from 'node:fs';

export interface Entry {
  /** How many times the job has been put off. */
  readonly setbacks: number;
  readonly readyAt: number;
}

/** The replicas' shared database, so that what a job needs does not depend on the transport's own count. */
export class Ledger {
  private readonly file: number;

  constructor(path: string) {
    this.file = openSync(path, constants.O_RDWR | constants.O_CREAT);
  }

  read(id: number): Entry {
    const fields = new Float64Array(2);
    readSync(this.file, fields, 0, fields.byteLength, id * fields.byteLength);
    return { setbacks: fields[0], readyAt: fields[1] };
  }

  write(id: number, { setbacks, readyAt }: Entry): void {
    const fields = Float64Array.of(setbacks, readyAt);
    writeSync(this.file, fields, 0, fields.byteLength, id * fields.byteLength);
  }
}
