/** Every store topic has this level, so that it is known under any prefix, with no payload and no headers. */
const STORE_LEVEL = '/~outcomes/';

/** `service` is the group, or else the client id. */
export function defaultStorePrefix(service: string): string {
  return `nestjs-outcomes/${safeName(service)}`;
}

/** What every topic of the retained store under `prefix` starts with. */
export function storeRoot(prefix: string): string {
  return prefix + STORE_LEVEL;
}

/** Whether the packet is to or from the retained store of any service, this one included. */
export function isStoreTraffic(packet: { readonly topic: string }): boolean {
  return packet.topic.includes(STORE_LEVEL);
}

/** A name as one topic level or one part of a key. It never has a `~`, which marks the store's own names. */
export function safeName(name: string): string {
  return name.replace(/[^\w.-]+/g, (unsafe) => Buffer.from(unsafe).toString('hex').replace(/../g, '%$&'));
}
