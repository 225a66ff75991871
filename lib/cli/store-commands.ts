import { isUtf8 } from 'node:buffer';
import { StoreOperations } from '../mqtt/operations/store-operations.js';
import type { Selection } from '../store/operation-types.js';
import type { Operations } from '../store/operations.js';
import { type Command, type Invocation, UsageError } from './invocation.js';
import { withStore } from './open-store.js';
import { table, type Terminal } from './terminal.js';

type Action = (store: Operations, invocation: Invocation, terminal: Terminal) => Promise<void>;

const ACTIONS: Record<Exclude<Command, 'help'>, Action> = {
  async 'waiting list'(store, { flags: { handler } }, terminal) {
    const waiting = await store.waiting({ handler, onProgress: terminal.progress('Read') });
    const rows = waiting.map((retry) => [
      retry.id,
      retry.handler,
      retry.topic,
      retry.attempts,
      retry.dueAt,
      retry.owner,
    ]);
    terminal.result(waiting, () =>
      rows.length === 0
        ? [`No retry${ofHandler(handler)} is waiting under '${store.prefix}'.`]
        : table(['ID', 'HANDLER', 'TOPIC', 'ATTEMPTS', 'DUE', 'OWNER'], rows),
    );
  },

  async 'waiting run'(store, { target, flags: { handler } }, terminal) {
    const due = await store.runWaiting(target, { handler, onProgress: terminal.progress('Made due') });
    terminal.result({ due }, () => [`Made ${due} due now.`]);
  },

  'waiting purge': (store, invocation, terminal) =>
    purge(
      ['waiting retry', 'waiting retries'],
      store.waiting.bind(store),
      store.purgeWaiting.bind(store),
      invocation,
      terminal,
    ),

  async 'dead list'(store, { flags: { handler } }, terminal) {
    const letters = await store.deadLetters({ handler, onProgress: terminal.progress('Read') });
    const rows = letters.map((dead) => [dead.id, dead.handler, dead.topic, dead.attempts, dead.deadAt, dead.reason]);
    terminal.result(letters, () =>
      rows.length === 0
        ? [
            `The shelf under '${store.prefix}' ${handler === undefined ? 'is empty' : `has no letter${ofHandler(handler)}`}.`,
          ]
        : table(['ID', 'HANDLER', 'TOPIC', 'ATTEMPTS', 'DEAD', 'REASON'], rows),
    );
  },

  async 'dead show'(store, { target }, terminal) {
    const { body, ...facts } = await store.deadLetter(target);
    const encoding = isUtf8(body) ? 'utf8' : 'base64';
    const text = body.toString(encoding);
    terminal.result({ ...facts, encoding, body: text }, () => [
      ...Object.entries(JSON.parse(JSON.stringify({ ...facts, encoding })) as object).map(
        ([name, value]) => `${name.padEnd(16)} ${typeof value === 'string' ? value : JSON.stringify(value)}`,
      ),
      '',
      ...text.split(/\r?\n/),
    ]);
  },

  async 'dead replay'(store, { target, flags: { handler } }, terminal) {
    const replayed = await store.replay(target, { handler, onProgress: terminal.progress('Replayed') });
    terminal.result({ replayed }, () => [`Replayed ${replayed}.`]);
  },

  'dead purge': (store, invocation, terminal) =>
    purge(
      ['dead letter', 'dead letters'],
      store.deadLetters.bind(store),
      store.purge.bind(store),
      invocation,
      terminal,
    ),

  async drain(store, { target, flags: { filter: filters, yes } }, terminal) {
    if (!(store instanceof StoreOperations)) throw new UsageError("'drain' is for an MQTT service.");
    if (!yes) await terminal.confirm(`End the session of '${target}'? No replica may be running under that id.`);
    const drained = await store.drain(target, { filters, onProgress: terminal.progress('Drained') });
    terminal.result({ drained }, () => [`Handed ${drained} to the service, and ended the session.`]);
  },
};

function ofHandler(handler: string | undefined): string {
  return handler === undefined ? '' : ` of the handler '${handler}'`;
}

async function purge(
  [one, many]: [string, string],
  list: (selection: Selection) => Promise<{ id: string; messageId: string }[]>,
  remove: (id: string, selection: Selection) => Promise<number>,
  { target, flags: { handler, yes } }: Invocation,
  terminal: Terminal,
): Promise<void> {
  if (!yes) {
    const { length: count } = (await list({ handler })).filter(({ id, messageId }) =>
      [id, messageId, 'all'].includes(target),
    );
    if (count > 0) await terminal.confirm(`Delete ${count} ${count === 1 ? one : many} for good?`);
    else if (target === 'all') return terminal.result({ purged: 0 }, () => ['Purged 0.']);
  }
  const purged = await remove(target, { handler, onProgress: terminal.progress('Purged') });
  terminal.result({ purged }, () => [`Purged ${purged}.`]);
}

export function runOnStore(invocation: Invocation, env: NodeJS.ProcessEnv, terminal: Terminal): Promise<void> {
  const act = ACTIONS[invocation.command as keyof typeof ACTIONS];
  const warn = ({ message }: Error): void => terminal.note(message);
  return withStore(invocation, env, warn, (store) => act(store, invocation, terminal));
}
