import type { LinkError } from '../link.js';

/** The MQTT 5 reason codes that the library acts on. */
export const Reason = {
  success: 0,
  noSubscriber: 16,
  unspecified: 128,
  notAuthorized: 135,
  takenOver: 142,
  filterInvalid: 143,
  topicInvalid: 144,
  packetTooLarge: 149,
  quotaExceeded: 151,
  retainNotSupported: 154,
  qosNotSupported: 155,
} as const;

/** The same packet would be refused again. */
export function refusal(message: string, reasonCode?: number): LinkError {
  return Object.assign(new Error(message), { refused: true, reasonCode });
}

/** The connection ended, or never began. */
export function disconnection(message: string, reasonCode?: number): LinkError {
  return Object.assign(new Error(message), { refused: false, reasonCode });
}
