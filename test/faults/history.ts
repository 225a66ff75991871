import { closeSync, openSync, readSync, writeSync } from 'node:fs';

export const FAULT_KINDS = ['sigkill', 'sigterm', 'cut', 'sigterm-while-cut', 'broker-restart'] as const;
export type FaultKind = (typeof FAULT_KINDS)[number];

/** The broker has confirmed these messages, whose publish began `at`. */
export interface Published {
  type: 'published';
  ids: number[];
  at: number;
}

export interface Started {
  type: 'started';
  id: number;
  replica: number;
  attempt: number;
  at: number;
}

export interface Ended extends Omit<Started, 'type'> {
  type: 'ended';
  startedAt: number;
  outcome: 'ack' | 'retry' | 'throw';
  /** The earliest that a retry or a throw may bring the message back. */
  dueAt?: number;
}

/** It lasts until the process has ended, or until the connections are back. */
export interface Fault {
  type: 'fault';
  kind: FaultKind;
  /** Undefined where it hits them all. */
  replica?: number;
  from: number;
  to: number;
}

export type HistoryEvent = Published | Started | Ended | Fault;

/**
 * One file that every process appends to. Each event is one synchronous write, so the lines are in the order in which
 * things happened, and SIGKILL loses none.
 */
export class History {
  private readonly file: number;
  private readonly events: HistoryEvent[] = [];
  private position = 0;
  private unfinishedLine = '';

  constructor(path: string) {
    this.file = openSync(path, 'a+');
  }

  add(event: HistoryEvent): void {
    writeSync(this.file, `${JSON.stringify(event)}\n`);
  }

  /** All that has been written so far, by any process. */
  read(): readonly HistoryEvent[] {
    const chunk = Buffer.allocUnsafe(1 << 16);
    for (let size; (size = readSync(this.file, chunk, 0, chunk.length, this.position)) > 0; this.position += size) {
      const lines = (this.unfinishedLine + chunk.toString('ascii', 0, size)).split('\n');
      this.unfinishedLine = lines.pop() as string;
      for (const line of lines) this.events.push(JSON.parse(line));
    }
    return this.events;
  }

  close(): void {
    closeSync(this.file);
  }
}
