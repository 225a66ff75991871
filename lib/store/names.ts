import type { RetryRecord } from './record.js';

/** A name as one topic level or one part of a key. It never has a `~`, which marks the store's own names. */
export function safeName(name: string): string {
  return name.replace(/[^\w.-]+/g, (unsafe) => Buffer.from(unsafe).toString('hex').replace(/../g, '%$&'));
}

/** Names a service's part of a store. `service` is a group, or else a client id. */
export function servicePrefix(service: string): string {
  return `nestjs-outcomes/${safeName(service)}`;
}

/** Apart from the others, since a subscription may well have the name of a group. */
export function subscriptionPrefix(subscription: string): string {
  return `nestjs-outcomes/~subscription/${safeName(subscription)}`;
}

/** Records are claimed by queue: one for each handler, and one more for each replica that has records of its own. */
export function queueOf({ handler, replica }: Pick<RetryRecord, 'handler' | 'replica'>): string {
  return replica === undefined ? safeName(handler) : `${safeName(handler)}~${safeName(replica)}`;
}

const SHARED = ' under a name that its replicas share';

/** The identity of a service whose prefix is not one replica's own. */
export function sharedIdentity(identity: string): string {
  return identity + SHARED;
}

export function isSharedIdentity(identity: string): boolean {
  return identity.endsWith(SHARED);
}

/** A service stays the same when its client id becomes its group's name. */
export function isSameService(a: string, b: string): boolean {
  return a.replace(SHARED, '') === b.replace(SHARED, '');
}
