import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { Redis } from 'ioredis';
import { freePort, until } from './wait.js';

export interface RedisServer {
  readonly url: string;
  readonly port: number;
  stop(): Promise<void>;
}

export function findRedis(): string | undefined {
  const folders = (process.env.PATH ?? '').split(delimiter);
  return folders.map((folder) => join(folder, 'redis-server')).find((path) => existsSync(path));
}

/** On loopback, with nothing that outlasts it. */
export async function startRedis(port?: number, settings: string[] = []): Promise<RedisServer> {
  port ??= await freePort();
  const folder = mkdtempSync(join(tmpdir(), 'redis-'));
  const options = ['--port', String(port), '--bind', '127.0.0.1', '--save', '', '--dir', folder, ...settings];
  const child = spawn(findRedis() ?? 'redis-server', options, { stdio: ['ignore', 'pipe', 'ignore'] });
  const exited = once(child, 'exit');
  let log = '';
  child.stdout.on('data', (chunk: Buffer) => (log += chunk.toString()));
  await until(() => {
    if (child.exitCode !== null) throw new Error(`Redis did not start:\n${log}`);
    return log.includes('Ready to accept connections');
  });
  return {
    url: `redis://127.0.0.1:${port}`,
    port,
    async stop() {
      child.kill('SIGKILL');
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/** Three masters with a third of the slots each, and on request a replica for each. */
export async function startRedisCluster({ replicas = false } = {}) {
  const nodes: (RedisServer & { bus: number; admin: Redis })[] = [];
  while (nodes.length < (replicas ? 6 : 3)) {
    const bus = await freePort();
    const settings = `--cluster-enabled yes --cluster-port ${bus} --cluster-node-timeout 1000 --repl-diskless-sync-delay 0`;
    const server = await startRedis(undefined, settings.split(' '));
    nodes.push({ ...server, bus, admin: new Redis(server.url).on('error', () => undefined) });
  }
  const everyNode = (command: string[], text: string, some = nodes) =>
    until(async () => {
      const replies = await Promise.all(some.map(({ admin }) => admin.call(command[0], command.slice(1))));
      return replies.every((reply) => String(reply).includes(text));
    }, 30_000);
  for (const [index, { admin }] of nodes.entries()) {
    if (index < 3) await admin.call('cluster', 'addslotsrange', index * 5462, Math.min(index * 5462 + 5461, 16_383));
    for (const { port, bus } of nodes.slice(0, index)) await admin.call('cluster', 'meet', '127.0.0.1', port, bus);
  }
  await everyNode(['cluster', 'info'], 'cluster_state:ok');
  for (const [index, { admin }] of nodes.slice(3).entries()) {
    await admin.call('cluster', 'replicate', String(await nodes[index].admin.call('cluster', 'myid')));
  }
  await everyNode(['info', 'replication'], 'master_link_status:up', nodes.slice(3));
  return {
    nodes,
    seeds: nodes.map(({ port }) => ({ host: '127.0.0.1', port })),
    stop: () => Promise.all(nodes.map((node) => (node.admin.disconnect(), node.stop()))),
  };
}
