/** Every store topic has this level, so that it is known under any prefix, with no payload and no headers. */
const STORE_LEVEL = '/~outcomes/';

/** What every topic of the retained store under `prefix` starts with. */
export function storeRoot(prefix: string): string {
  return prefix + STORE_LEVEL;
}

/** Whether the packet is to or from the retained store of any service, this one included. */
export function isStoreTraffic(packet: { readonly topic: string }): boolean {
  return packet.topic.includes(STORE_LEVEL);
}
