const EMPTY: Buffer = Buffer.alloc(0);

/**
 * The part of `bl` that mqtt-packet's parser reads from. `bl` makes a Buffer for every number that it reads and every
 * byte that it consumes, which is most of what parsing costs; this moves an offset.
 */
export class ReadBuffer {
  length = 0;
  private bytes = EMPTY;
  private start = 0;
  /** Joined only when read, so that a large packet is copied once. */
  private later: Buffer[] = [];

  append(chunk: Buffer): void {
    if (this.length === 0) {
      this.bytes = chunk;
      this.start = 0;
    } else {
      this.later.push(chunk);
    }
    this.length += chunk.length;
  }

  consume(count: number): void {
    this.start = this.reach(count) + count;
    this.length -= count;
  }

  readUInt8(offset: number): number {
    const at = this.reach(offset + 1) + offset;
    return this.bytes.readUInt8(at);
  }

  readUInt16BE(offset: number): number {
    const at = this.reach(offset + 2) + offset;
    return this.bytes.readUInt16BE(at);
  }

  readUInt32BE(offset: number): number {
    const at = this.reach(offset + 4) + offset;
    return this.bytes.readUInt32BE(at);
  }

  slice(from: number, to: number): Buffer {
    const start = this.reach(to);
    return this.bytes.subarray(start + from, start + to);
  }

  toString(encoding: BufferEncoding, from: number, to: number): string {
    const start = this.reach(to);
    return this.bytes.toString(encoding, start + from, start + to);
  }

  /** Makes `bytes` hold the next `count` bytes, and returns where they start. */
  private reach(count: number): number {
    if (this.later.length > 0 && this.start + count >= this.bytes.length) {
      this.bytes = Buffer.concat([this.bytes.subarray(this.start), ...this.later]);
      this.start = 0;
      this.later = [];
    }
    return this.start;
  }
}
