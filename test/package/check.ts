// Installs the package outside the checkout, as users do, and runs an app and its tests against it.
import assert from 'node:assert/strict';
import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { checkCommand } from './command.js';
import { repository, run, scratchFolder } from './workspace.js';

const scratch = scratchFolder();
run(repository, 'npm', ['pack', '--pack-destination', scratch]);
const sources = {
  tarball: join(scratch, readdirSync(scratch)[0]),
  git: `git+${pathToFileURL(repository).href}`,
};

const APPS = [
  { source: 'tarball', nest: 11, broker: 'mqtt', library: 'mqtt@5' },
  { source: 'tarball', nest: 12, broker: 'pubsub', library: '@google-cloud/pubsub@6' },
  { source: 'git', nest: 11, broker: 'pubsub', library: '@google-cloud/pubsub@5' },
  { source: 'git', nest: 12, broker: 'mqtt', library: 'mqtt@5' },
] as const;

for (const { source, nest, broker, library } of APPS) {
  const isEsm = nest === 12;
  const folder = join(scratch, `${source}-${nest}`);
  const write = (file: string, content: unknown) =>
    writeFileSync(join(folder, file), typeof content === 'string' ? content : JSON.stringify(content));
  const node = (...args: string[]) => run(folder, process.execPath, args, { minutes: 3 });
  console.log(`From the ${source}: Nest ${nest}, ${isEsm ? 'ESM' : 'CommonJS'}, ${library}`);

  mkdirSync(join(folder, 'src'), { recursive: true });
  const fixture = (file: string, as = file) =>
    cpSync(join(repository, 'test/package/app', file), join(folder, 'src', as));
  for (const file of ['app.module.ts', 'main.ts', 'kit.ts']) fixture(file);
  fixture(`broker.${broker}.ts`, 'broker.ts');
  write(
    'src/jest.spec.ts',
    `${isEsm ? "import { jest } from '@jest/globals';" : ''}import { kitTests } from './kit.js'; kitTests(jest);`,
  );
  write('package.json', {
    private: true,
    type: isEsm ? 'module' : 'commonjs',
    jest: {
      rootDir: 'src',
      testRegex: 'jest\\.spec\\.ts$',
      moduleNameMapper: { '^(\\.{1,2}/.*)\\.js$': '$1' },
      transform: { '\\.ts$': ['ts-jest', { useESM: isEsm }] },
      ...(isEsm && { extensionsToTreatAsEsm: ['.ts'] }),
    },
  });
  write('tsconfig.json', {
    compilerOptions: {
      module: 'nodenext',
      target: 'es2023',
      strict: true,
      isolatedModules: true,
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
      skipLibCheck: true,
      types: ['node', 'jest'],
      rootDir: 'src',
      outDir: 'dist',
    },
  });
  const nestPackages = ['common', 'core', 'microservices', 'testing'].map((name) => `@nestjs/${name}@${nest}`);
  const tools = [
    isEsm ? 'typescript@6.0' : 'typescript@5',
    'jest@30',
    'ts-jest@29',
    '@types/jest@30',
    '@types/node@20',
  ];
  const runners = isEsm ? ['vitest@4'] : [];
  run(folder, 'npm', [
    'install',
    sources[source],
    library,
    ...nestPackages,
    'rxjs',
    'reflect-metadata',
    ...tools,
    ...runners,
  ]);

  for (const absent of [broker === 'mqtt' ? '@google-cloud/pubsub' : 'mqtt', 'ioredis']) {
    assert(!existsSync(join(folder, 'node_modules', absent)), `${absent} was installed`);
  }
  const typeFiles = node('node_modules/typescript/bin/tsc', '--listFiles');
  assert.doesNotMatch(typeFiles, /node_modules\/zod\//, 'zod shows in the public types');
  assert.match(node('dist/main.js'), /attempt 1: retry\n(.*\n)*attempt 2: ack/);
  console.log('  the app handles a retry');

  const jestFlags = isEsm ? ['--experimental-vm-modules'] : [];
  const jestOutput = node(...jestFlags, 'node_modules/jest/bin/jest.js', '--detectOpenHandles');
  assert.match(jestOutput, /Tests: +2 passed, 2 total/);
  assert.doesNotMatch(jestOutput, /open handle/);
  console.log('  the test kit passes under jest');

  if (isEsm) {
    write('dist/vi.test.js', "import { vi } from 'vitest'; import { kitTests } from './kit.js'; kitTests(vi);");
    const vitest = ['run', '--globals', '--no-color', '--dir', 'dist', 'vi.test'];
    assert.match(node('node_modules/vitest/vitest.mjs', ...vitest), /Tests +2 passed/);
    console.log('  the test kit passes under vitest');
  }
  if (broker === 'mqtt') {
    await checkCommand(folder);
    console.log('  the command lists and replays a dead letter');
  }
}
