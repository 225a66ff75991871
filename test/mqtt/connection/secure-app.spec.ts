import 'reflect-metadata';
import { Controller, Logger, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { type AsyncMicroserviceOptions, Ctx, Payload } from '@nestjs/microservices';
import { HandlerOutcome } from 'nestjs-outcomes';
import { MqttDelivery, MqttEvent, MqttModule, type MqttOptions, MqttPublisher, MqttServer } from 'nestjs-outcomes/mqtt';
import { execFileSync, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { type AddressInfo, connect, type Server, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type Duplex, pipeline } from 'node:stream';
import { createServer as createTlsServer } from 'node:tls';
import { createWebSocketStream, WebSocketServer } from 'ws';
import { startLocalBrokers } from '../../../lib/testing/local-brokers.js';
import { findMosquitto, startMosquitto } from '../../support/mosquitto.js';
import { freePort, until } from '../../support/wait.js';

Logger.overrideLogger(false);

type Scheme = 'mqtts' | 'ws' | 'wss';

const cleanUps: (() => unknown)[] = [];
let runs: { job: unknown; attempt: number }[];
let folder: string;
/** Self-signed, so each is its own authority. */
let ofBroker: { cert: Buffer; key: Buffer };
let ofClient: { cert: Buffer; key: Buffer };

function makeCertificate(name: string): { cert: Buffer; key: Buffer } {
  const [cert, key] = ['crt', 'key'].map((type) => join(folder, `${name}.${type}`));
  const fixed = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=DNS:localhost';
  execFileSync('openssl', [...fixed.split(' '), '-subj', `/CN=${name}`, '-out', cert, '-keyout', key], {
    stdio: 'pipe',
  });
  return { cert: readFileSync(cert), key: readFileSync(key) };
}

/** The local broker behind TLS, which asks for the client's certificate, or behind a WebSocket. */
async function startGateway(scheme: Scheme): Promise<{ url: string; cut: () => void }> {
  const broker = await startLocalBrokers({ pubsub: false });
  const forward = (client: Duplex): void =>
    void pipeline(client, connect(Number(new URL(broker.mqttUrl).port), '127.0.0.1'), client, () => undefined);
  const tls = { ...ofBroker, ca: ofClient.cert, requestCert: true };
  let server: Server;
  if (scheme === 'mqtts') {
    server = createTlsServer(tls, forward);
  } else {
    const http = (server = scheme === 'wss' ? createHttpsServer(tls) : createHttpServer());
    const webSockets = new WebSocketServer({ server: http, path: '/mqtt' });
    webSockets.on('connection', (socket) => forward(createWebSocketStream(socket)));
  }
  const sockets: Socket[] = [];
  const cut = (): void => sockets.splice(0).forEach((socket) => socket.destroy());
  server.on('connection', (socket) => sockets.push(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  cleanUps.unshift(
    cut,
    () => server.close(),
    () => broker.close(),
  );
  return { url: `${scheme}://localhost:${(server.address() as AddressInfo).port}/mqtt`, cut };
}

@Controller()
class Jobs {
  @MqttEvent('jobs')
  handle(@Payload() job: unknown, @Ctx() { attempt }: MqttDelivery): HandlerOutcome {
    runs.push({ job, attempt });
    return attempt === 1 ? HandlerOutcome.retryAfter(50) : HandlerOutcome.ack();
  }
}

async function startApp(options: MqttOptions) {
  @Module({ imports: [MqttModule.forRoot({ clientId: 'jobs-0', ...options })], controllers: [Jobs] })
  class AppModule {}
  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
    inject: [MqttServer],
    useFactory: (strategy: MqttServer) => ({ strategy }),
  });
  cleanUps.unshift(() => app.close());
  await app.listen();
  return app;
}

async function expectRetry(publisher: MqttPublisher, job: string): Promise<void> {
  const attempts = () => runs.filter((run) => (run.job as { job: string }).job === job).map(({ attempt }) => attempt);
  await publisher.publish('jobs', { job });
  await until(() => attempts().includes(2));
  expect(attempts()).toEqual([1, 2]);
}

(spawnSync('openssl', ['version']).status === 0 ? describe : describe.skip)('an app over TLS or WebSocket', () => {
  const trusted = () => ({ ca: ofBroker.cert, ...ofClient });

  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'certificates-'));
    [ofBroker, ofClient] = ['broker', 'client'].map(makeCertificate);
  });
  afterAll(() => rmSync(folder, { recursive: true }));
  beforeEach(() => void (runs = []));
  afterEach(async () => {
    for (const cleanUp of cleanUps.splice(0)) await cleanUp();
  });

  it.each<Scheme>(['mqtts', 'ws', 'wss'])('retries on %s, and again after a reconnect', async (scheme) => {
    const { url, cut } = await startGateway(scheme);
    const app = await startApp({ url, ...(scheme !== 'ws' && trusted()) });
    // More than a TLS record holds.
    await expectRetry(app.get(MqttPublisher), 'x'.repeat(100_000));

    const statuses: string[] = [];
    app.get(MqttServer).status.subscribe((status) => statuses.push(status));
    cut();
    await until(() => statuses.includes('reconnecting') && statuses.at(-1) === 'connected');
    await expectRetry(app.get(MqttPublisher), 'after');
  });

  (findMosquitto() ? it : it.skip)("retries on Mosquitto's TLS listener, with a client certificate", async () => {
    const port = await freePort();
    const files = { cafile: 'client.crt', certfile: 'broker.crt', keyfile: 'broker.key' };
    const lines = Object.entries(files).map(([setting, file]) => `${setting} ${join(folder, file)}`);
    const broker = await startMosquitto({
      config: [`listener ${port} 127.0.0.1`, ...lines, 'require_certificate true'],
    });
    cleanUps.unshift(() => broker.stop());
    const app = await startApp({ url: `mqtts://localhost:${port}`, ...trusted() });
    await expectRetry(app.get(MqttPublisher), 'secure');
  });

  it.each<Scheme>(['mqtts', 'wss'])('does not start on %s with a broker that it cannot trust', async (scheme) => {
    const { url } = await startGateway(scheme);
    await expect(startApp({ url, ...ofClient })).rejects.toThrow(/Cannot connect.*self.signed certificate/);
  });

  it('does not start on a WebSocket path that the broker does not serve', async () => {
    const { url } = await startGateway('ws');
    await expect(startApp({ url: `${url}/other` })).rejects.toThrow(/Cannot connect.*400/);
  });
});
