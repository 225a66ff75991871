import { randomUUID } from 'node:crypto';
import type { Clock } from '../../core/clock.js';
import { persist } from '../../core/retry-delay.js';
import { Connection } from '../connection/connection.js';
import type { Endpoint } from '../connection/endpoint.js';
import { disconnection, Reason } from '../connection/link-errors.js';
import type { InboundPacket, MqttLink } from '../link.js';
import { type Page, PageReading } from './page-reader.js';

/** Small retained texts by name, which every process of the service follows. */
const BOARDS = ['service', 'owners', 'notes', 'ended'] as const;
export type Board = (typeof BOARDS)[number];

/** Many mails could overflow the owner's queue, and a large one the broker's packet limit. */
const IDS_IN_A_MAIL = 25;

export interface StoreListener {
  /** A text has been written, by anyone; or removed. */
  posted(board: Board, name: string, text: string | undefined): void;
  /** Someone is about to read this replica's area, or to remove the records with these ids. */
  told(ids: readonly string[]): void;
  /** The connection is back, and what was written before may be gone. */
  reconnected(): void;
}

/** The retained store's own clean connection, so that reading records cannot crowd the consumer's queue. */
export class StoreConnection {
  readonly connection: Connection;
  readonly boards = Object.fromEntries(BOARDS.map((board) => [board, new Map()])) as Record<Board, Map<string, string>>;
  private readonly markerTopic: string;
  private reading: PageReading | undefined;
  private turn: Promise<unknown> = Promise.resolve();
  private pages = 0;
  private acks: number[] = [];
  private isFirstLink = true;

  /** `owner` is the name under which it is told things. */
  constructor(
    private readonly endpoint: Endpoint,
    readonly root: string,
    private readonly owner: string,
    private readonly clock: Clock,
    private readonly listener: StoreListener,
  ) {
    this.markerTopic = `${root}readers/${randomUUID()}`;
    this.connection = new Connection(endpoint, clock, {
      connected: (link) => this.connected(link),
      message: (packet) => this.receive(packet),
      closed: (cause) => this.reading?.fail(cause),
    });
  }

  /** How long the broker may take to answer. */
  get timeout(): number {
    return this.endpoint.options.connectTimeout ?? 10_000;
  }

  get link(): MqttLink {
    const { link, problem } = this.connection;
    if (link) return link;
    throw disconnection(problem?.message ?? `there is no connection to ${this.endpoint.description}`);
  }

  /** Resolves once the boards are known. */
  async subscribe(link: MqttLink): Promise<void> {
    const paths = [`mail/${this.owner}`, ...BOARDS.map((board) => `${board}/+`)];
    const filters = [this.markerTopic, ...paths.map((path) => this.root + path)];
    const codes = await link.subscribe(filters.map((filter) => ({ filter, qos: 1 })));
    if (codes.some((code) => code >= Reason.unspecified)) throw new Error('the broker refused a subscription');
    await this.read([]);
  }

  /** With no text, it removes the one that is there. */
  async post(board: Board, name: string, text = ''): Promise<void> {
    await this.publish(`${board}/${name}`, Buffer.from(text), true);
  }

  async tell(owner: string, ids: readonly string[] = []): Promise<void> {
    const left = [...ids];
    do await this.publish(`mail/${owner}`, Buffer.from(left.splice(0, IDS_IN_A_MAIL).join(' ')), false);
    while (left.length > 0);
  }

  publish(path: string, payload: Buffer, retain: boolean): Promise<unknown> {
    return this.connection.publish({ topic: this.root + path, payload, qos: 1, retain });
  }

  /** One page at a time. Each filter ends in `#`. */
  read(filters: readonly string[]): Promise<Page> {
    const { clock, timeout } = this;
    const page = this.turn.then(() => {
      const marker = { topic: this.markerTopic, name: String(++this.pages) };
      this.reading = new PageReading(this.link, filters, marker, { clock, timeout });
      return this.reading.result.finally(() => (this.reading = undefined));
    });
    // A queue that has overflowed may have dropped a reader's mail too.
    this.turn = page.then(({ isCut }) => isCut && this.listener.told([]), ignore);
    return page;
  }

  async close(): Promise<void> {
    this.reading?.fail(disconnection('the store has closed'));
    await this.connection.close();
  }

  private connected(link: MqttLink): void {
    this.acks = [];
    if (this.isFirstLink) return void (this.isFirstLink = false);
    // Mail is lost until the subscription is back, while writes flow at once.
    this.listener.told([]);
    const before = [...this.boards.owners.keys()];
    for (const board of BOARDS) this.boards[board].clear();
    const resume = (): void => {
      for (const owner of before) if (!this.boards.owners.has(owner)) this.listener.posted('owners', owner, undefined);
      this.listener.reconnected();
    };
    persist(
      this.clock,
      () => this.subscribe(link),
      () => this.connection.link === link,
    ).then(resume, ignore);
  }

  private receive(packet: InboundPacket): void {
    const { topic, payload, messageId } = packet;
    if (messageId) this.acknowledge(messageId);
    const [place, name] = topic.slice(this.root.length).split('/', 2);
    if (place === 'mail') return this.listener.told(payload.toString().match(/\S+/g) ?? []);
    const board = BOARDS.find((each) => each === place);
    if (!board) return this.reading?.receive(packet);
    const text = payload.toString() || undefined;
    if (text === undefined) this.boards[board].delete(name);
    else this.boards[board].set(name, text);
    this.listener.posted(board, name, text);
  }

  private acknowledge(packetId: number): void {
    if (this.acks.push(packetId) > 1) return;
    this.clock.linger(0, () => {
      const acks = this.acks.splice(0);
      this.connection.link?.acknowledge(acks);
    });
  }
}

function ignore(): void {}
