import type { Headers } from '../core/delivery.js';

export interface Selection {
  handler?: string;
  /** Told how many have been done so far. */
  onProgress?: (count: number) => void;
}

interface Summary {
  readonly id: string;
  /** The `delivery.id`. */
  readonly messageId: string;
  readonly handler: string;
  /** On Pub/Sub, the subscription. */
  readonly topic: string;
  /** The deliveries that it has had. */
  readonly attempts: number;
  readonly bytes: number;
}

export interface WaitingSummary extends Summary {
  /** The client id that holds it in the retained store. Empty where any replica may claim it. */
  readonly owner: string;
  readonly dueAt: Date;
}

export interface DeadLetterSummary extends Summary {
  readonly reason: string;
  readonly deadAt: Date;
}

export interface ShelvedMessage extends DeadLetterSummary {
  readonly headers: Headers;
  readonly contentType: string | undefined;
  readonly firstReceivedAt: Date;
  readonly body: Buffer;
}
