import type { Delivery } from '../delivery.js';
import { describeError, errorName, InvalidMessageError, isInvalidMessage } from '../errors.js';
import type { Message } from '../message.js';
import type { HandlerSettings } from '../options/handler-options.js';
import { HandlerOutcome } from '../outcome.js';
import type { Verdict } from '../policy.js';
import { verdictOfError } from './verdict.js';

type Settings = Pick<HandlerSettings, 'codec' | 'maxPayloadBytes' | 'orderBy'>;

/** One attempt of one message at one handler. A payload is many times its body, so a run that waits has none. */
export class Run<D extends Delivery = Delivery> {
  #key: string | undefined;
  #refusal: Verdict | undefined;
  #payload: unknown;
  #isDecoded = false;
  #hasStarted = false;

  /** `fault` is why the driver found the message invalid. */
  constructor(
    readonly message: Message<D>,
    private readonly settings: Settings,
    fault?: InvalidMessageError,
  ) {
    this.#key = message.orderKey;
    if (fault) this.#refusal = verdictOfError(fault);
    else if (settings.orderBy) this.findKey();
  }

  /** Runs with one key start one at a time. */
  get key(): string | undefined {
    return this.#key;
  }

  /** The verdict on a message that must not reach the handler. */
  get refusal(): Verdict | undefined {
    return this.#refusal;
  }

  get payload(): unknown {
    return this.#payload;
  }

  /** Lets go of what was decoded for `orderBy`, unless the run has started at once. */
  forgetPayload(): void {
    if (this.#hasStarted) return;
    this.#payload = undefined;
    this.#isDecoded = false;
  }

  /** Its turn has come. From now on it has a payload or a refusal. */
  start(now: number): void {
    this.#hasStarted = true;
    const { expiresAt = Infinity, deadReason } = this.message;
    const reason = deadReason ?? (expiresAt <= now ? `it expired at ${new Date(expiresAt).toISOString()}` : undefined);
    if (reason !== undefined) this.#refusal ??= { outcome: HandlerOutcome.deadLetter(reason), failure: undefined };
    if (!this.#refusal && !this.#isDecoded) this.decode();
  }

  private decode(): void {
    const { body } = this.message.delivery;
    const { codec, maxPayloadBytes } = this.settings;
    if (body.length > maxPayloadBytes) {
      return this.refuse(`the body has ${body.length} bytes, and maxPayloadBytes is ${maxPayloadBytes}`);
    }
    try {
      const payload = codec.decode(body, this.message);
      if (payload instanceof Promise) return this.refusePromise(payload);
      this.#payload = payload;
      this.#isDecoded = true;
    } catch (error) {
      // Another error's message may quote the body, as JSON.parse's does, so it stays in `cause`.
      if (isInvalidMessage(error)) this.#refusal = verdictOfError(error);
      else this.refuse(`the codec threw ${errorName(error)}`, error);
    }
  }

  /** The codec is at fault and not the message, so that is retried. */
  private refusePromise(payload: Promise<unknown>): void {
    payload.catch(() => undefined);
    this.#refusal = verdictOfError(
      new TypeError("decode returned a promise: use codec: 'bytes', and decode in a pipe"),
    );
  }

  private findKey(): void {
    this.decode();
    if (this.#refusal) return;
    try {
      this.#key = this.settings.orderBy?.(this.#payload, this.message.delivery)?.toString();
    } catch (error) {
      this.refuse(`orderBy found no key: ${describeError(error)}`, error);
    }
  }

  private refuse(reason: string, cause?: unknown): void {
    this.#refusal = verdictOfError(new InvalidMessageError(reason, cause));
  }
}
