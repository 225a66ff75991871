import type { Entry } from '../../store/record-format.js';

/** An entry that is too large for one packet is kept as `<id>.<index>.<count>`, side by side. */
export function partNames(id: string, count: number): string[] {
  return count === 1 ? [id] : Array.from({ length: count }, (_, index) => `${id}.${index}.${count}`);
}

export function splitEntry({ id, bytes }: Entry, largest: number): { name: string; payload: Buffer }[] {
  const count = Math.ceil(bytes.length / largest);
  return partNames(id, count).map((name, index) => ({
    name,
    payload: bytes.subarray(index * largest, (index + 1) * largest),
  }));
}

/** The entries whose parts are all there. One that lacks some was never confirmed, or is being removed. */
export function joinEntries(payloads: ReadonlyMap<string, Buffer>): (Entry & { parts: number })[] {
  return [...payloads].flatMap(([name, payload]) => {
    const [id, index, total] = name.split('.') as (string | undefined)[] as [string, string?, string?];
    if (index === undefined) return [{ id, bytes: payload, parts: 1 }];
    const count = Number(total);
    if (index !== '0' || !(count > 1 && count <= payloads.size)) return [];
    const parts = partNames(id, count).map((part) => payloads.get(part));
    return parts.includes(undefined) ? [] : [{ id, bytes: Buffer.concat(parts as Buffer[]), parts: count }];
  });
}
