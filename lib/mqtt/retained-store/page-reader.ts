import type { Clock, Timer } from '../../core/clock.js';
import { formatDuration } from '../../core/duration.js';
import { Reason } from '../connection/link-errors.js';
import type { InboundPacket, MqttLink } from '../link.js';

/** How soon a marker that has not come back is followed by another. */
const MARKER_REPEAT = 500;

export interface Page {
  /** By the last level of their topic. */
  readonly payloads: Map<string, Buffer>;
  /** The broker's queue overflowed, so some may be missing. */
  readonly isCut: boolean;
}

/**
 * Reads the retained messages under some filters. MQTT does not say when they are over, so a marker is sent behind
 * them: if the queue has overflowed, that first marker is lost too. A broker may also send them after the marker, so
 * the page ends only when a later marker has gone round with nothing new.
 */
export class PageReading {
  readonly result: Promise<Page>;
  private readonly payloads = new Map<string, Buffer>();
  private resolve!: (page: Page) => void;
  private reject!: (error: Error) => void;
  private markers = 0;
  private sizeAtMarker = 0;
  private hasFirstMarker = false;
  private isSubscribed = false;
  private heardAt: number;
  private timer: Timer | undefined;

  constructor(
    private readonly link: MqttLink,
    private readonly filters: readonly string[],
    private readonly marker: { readonly topic: string; readonly name: string },
    private readonly limits: { readonly clock: Clock; readonly timeout: number },
  ) {
    this.heardAt = limits.clock.elapsed();
    this.result = new Promise<Page>((resolve, reject) => Object.assign(this, { resolve, reject })).finally(() => {
      this.timer?.cancel();
      if (filters.length > 0) link.unsubscribe(filters).catch(() => undefined);
    });
    link.subscribe(filters.map((filter) => ({ filter, qos: 1 }))).then((codes) => this.subscribed(codes), this.reject);
    this.sendMarker();
  }

  receive({ topic, payload, retain }: InboundPacket): void {
    this.heardAt = this.limits.clock.elapsed();
    if (topic === this.marker.topic) return this.markerReturned(payload.toString());
    // Without the flag it is a write that happens now. Under no filter of ours it is late, from an earlier page.
    if (!retain || !this.filters.some((filter) => topic.startsWith(filter.slice(0, -1)))) return;
    this.payloads.set(topic.slice(topic.lastIndexOf('/') + 1), payload);
  }

  fail(error: Error): void {
    this.reject(error);
  }

  private subscribed(codes: number[]): void {
    const refused = codes.findIndex((code) => code >= Reason.unspecified);
    if (refused >= 0)
      return this.reject(new Error(`the broker refused the subscription to '${this.filters[refused]}'`));
    this.isSubscribed = true;
    this.sendMarker();
  }

  private markerReturned(text: string): void {
    if (text === `${this.marker.name} 1`) this.hasFirstMarker = true;
    if (text !== `${this.marker.name} ${this.markers}` || !this.isSubscribed) return;
    if (this.payloads.size > this.sizeAtMarker) return this.sendMarker();
    this.resolve({ payloads: this.payloads, isCut: !this.hasFirstMarker });
  }

  private sendMarker(): void {
    const { clock, timeout } = this.limits;
    const payload = Buffer.from(`${this.marker.name} ${++this.markers}`);
    this.sizeAtMarker = this.payloads.size;
    this.link.publish(
      { topic: this.marker.topic, payload, qos: 1, retain: false },
      (error) => error && this.reject(error),
    );
    this.timer?.cancel();
    // Each wait is longer, so that a slow round trip is not overtaken for ever.
    this.timer = clock.after(MARKER_REPEAT * this.markers, () => {
      if (clock.elapsed() - this.heardAt < timeout) this.sendMarker();
      else this.reject(new Error(`nothing that was published came back in ${formatDuration(timeout)}`));
    });
  }
}
