import { randomUUID } from 'node:crypto';
import { Connection } from '../../connection/connection.js';
import type { Endpoint } from '../../connection/endpoint.js';
import { disconnection, Reason } from '../../connection/link-errors.js';
import type { InboundPacket, MqttLink } from '../../link.js';
import type { BackendListener } from '../backend.js';
import type { StoreContext } from '../retry-store.js';
import { type Page, PageReading } from './page-reader.js';

/** The retained store's own clean connection, so that reading records cannot crowd the consumer's queue. */
export class StoreConnection {
  readonly connection: Connection;
  readonly marks = new Map<string, string>();
  private readonly markerTopic: string;
  private readonly marksRoot: string;
  private reading: PageReading | undefined;
  private turn: Promise<unknown> = Promise.resolve();
  private pages = 0;
  private acks: number[] = [];
  private isFirstLink = true;

  constructor(
    private readonly endpoint: Endpoint,
    root: string,
    private readonly context: Omit<StoreContext, 'owner'>,
    private readonly listener: BackendListener,
  ) {
    this.markerTopic = `${root}readers/${randomUUID()}`;
    this.marksRoot = `${root}owners/`;
    this.connection = new Connection(endpoint.side('store'), context.clock, {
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

  /** Resolves once the marks are known. */
  async subscribe(link: MqttLink): Promise<void> {
    const filters = [this.markerTopic, `${this.marksRoot}+`];
    const codes = await link.subscribe(filters.map((filter) => ({ filter, qos: 1 })));
    if (codes.some((code) => code >= Reason.unspecified)) throw new Error('the broker refused a subscription');
    await this.read([]);
  }

  async mark(owner: string, mark = ''): Promise<void> {
    await this.connection.publish({ topic: this.marksRoot + owner, payload: Buffer.from(mark), qos: 1, retain: true });
  }

  /** One page at a time. Each filter ends in `#`. */
  read(filters: readonly string[]): Promise<Page> {
    const { clock } = this.context;
    const { timeout } = this;
    const page = this.turn.then(() => {
      const marker = { topic: this.markerTopic, name: String(++this.pages) };
      this.reading = new PageReading(this.link, filters, marker, { clock, timeout });
      return this.reading.result.finally(() => (this.reading = undefined));
    });
    this.turn = page.catch(() => undefined);
    return page;
  }

  async close(): Promise<void> {
    this.reading?.fail(disconnection('the store has closed'));
    await this.connection.close();
  }

  private connected(link: MqttLink): void {
    this.acks = [];
    if (this.isFirstLink) {
      this.isFirstLink = false;
      return;
    }
    const before = [...this.marks.keys()];
    this.marks.clear();
    const resume = (): void => {
      for (const owner of before) if (!this.marks.has(owner)) this.listener.marked(owner, undefined);
      this.listener.reconnected();
    };
    const attempt = (): void => {
      if (this.connection.link === link)
        this.subscribe(link).then(resume, () => this.context.clock.after(1000, attempt));
    };
    attempt();
  }

  private receive(packet: InboundPacket): void {
    const { topic, payload, messageId } = packet;
    if (messageId) this.acknowledge(messageId);
    if (!topic.startsWith(this.marksRoot)) return this.reading?.receive(packet);
    const owner = topic.slice(this.marksRoot.length);
    const mark = payload.toString() || undefined;
    if (mark === undefined) this.marks.delete(owner);
    else this.marks.set(owner, mark);
    this.listener.marked(owner, mark);
  }

  private acknowledge(packetId: number): void {
    if (this.acks.push(packetId) > 1) return;
    this.context.clock.linger(0, () => {
      const acks = this.acks.splice(0);
      this.connection.link?.acknowledge(acks);
    });
  }
}
