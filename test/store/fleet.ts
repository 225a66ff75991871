import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdtempSync, openSync, readSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

type Line = [outcome: 'ack' | 'retry' | 'dead', seq: number, at: number, attempt: number, idOrReason: string];

/** One process of `service.js`. */
export class Member {
  readonly exited: Promise<unknown>;

  constructor(private readonly child: ChildProcess) {
    this.exited = once(child, 'exit');
  }

  get isAlive(): boolean {
    return this.child.exitCode === null && this.child.signalCode === null;
  }

  /** Resolves to its next word, or rejects if it ends first. */
  async heard(): Promise<any> {
    const ended = this.exited.then((how) => Promise.reject(new Error(`The service ended: ${JSON.stringify(how)}`)));
    return (await Promise.race([once(this.child, 'message'), ended]))[0];
  }

  /** Changes its job, and resolves to its health and memory. */
  ask(order: object = {}): Promise<any> {
    this.child.send(order, () => undefined);
    return this.heard();
  }

  async end(signal: NodeJS.Signals): Promise<void> {
    this.child.kill(signal);
    await this.exited;
  }
}

/** The processes of one service, and the journal of their runs. */
export class Fleet {
  private readonly folder = mkdtempSync(join(tmpdir(), 'fleet-'));
  private readonly journal = join(this.folder, 'journal');
  private readonly file = openSync(this.journal, 'a+');
  private readonly lines: Record<Line[0], Line[]> = { ack: [], retry: [], dead: [] };
  private readonly members: Member[] = [];
  private position = 0;

  /** With no `execArgv` it runs the source. */
  constructor(
    private readonly job: { transport: 'mqtt' | 'pubsub'; storeUrl?: string; options: object; [key: string]: unknown },
    private readonly execArgv = ['--import', './test/support/run-typescript.js'],
  ) {}

  spawn({ options = {}, script = 'test/store/service.js', ...job }: Record<string, any> = {}): Member {
    const whole = { ...this.job, ...job, options: { ...this.job.options, ...options }, journal: this.journal };
    const member = new Member(fork(script, [JSON.stringify(whole)], { execArgv: this.execArgv }));
    this.members.push(member);
    return member;
  }

  async start(job?: object): Promise<Member> {
    const member = this.spawn(job);
    await member.heard();
    return member;
  }

  runs(outcome: Line[0]): Line[] {
    const chunk = Buffer.allocUnsafe(1 << 20);
    for (;;) {
      const text = chunk.toString('latin1', 0, readSync(this.file, chunk, 0, chunk.length, this.position));
      const end = text.lastIndexOf('\n');
      if (end < 0) return this.lines[outcome];
      this.position += end + 1;
      for (const line of text.slice(0, end).split('\n')) {
        const parsed: Line = JSON.parse(line);
        this.lines[parsed[0]].push(parsed);
      }
    }
  }

  /** How many different messages have been acknowledged. */
  get handled(): number {
    return new Set(this.runs('ack').map(([, seq]) => seq)).size;
  }

  async end(): Promise<void> {
    await Promise.all(this.members.map((member) => member.end('SIGKILL')));
    closeSync(this.file);
    rmSync(this.folder, { recursive: true });
  }
}
