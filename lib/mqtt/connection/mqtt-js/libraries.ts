import type * as Mqtt from 'mqtt';
import type * as MqttPacket from 'mqtt-packet';
import { describeError, OutcomesError } from '../../../core/errors.js';

export type PacketLibrary = Pick<typeof MqttPacket, 'parser' | 'generate' | 'writeToStream'>;

export interface MqttLibraries {
  readonly mqtt: Pick<typeof Mqtt, 'connect' | 'ReasonCodes'>;
  readonly packets: PacketLibrary;
}

async function load<Library>(name: string, importing: Promise<{ default: unknown }>): Promise<Library> {
  try {
    return (await importing).default as Library;
  } catch (cause) {
    const isMissing = /MODULE_NOT_FOUND/.test(String((cause as { code?: unknown }).code));
    const fault = isMissing ? `is not installed: run npm install ${name}` : `did not load: ${describeError(cause)}`;
    throw new OutcomesError('MISSING_LIBRARY', `the '${name}' package ${fault}`, { cause });
  }
}

export function loadPacketLibrary(): Promise<PacketLibrary> {
  return load('mqtt-packet', import('mqtt-packet'));
}

let libraries: MqttLibraries | undefined;

export async function loadMqttLibraries(): Promise<MqttLibraries> {
  return (libraries ??= { mqtt: await load('mqtt', import('mqtt')), packets: await loadPacketLibrary() });
}
