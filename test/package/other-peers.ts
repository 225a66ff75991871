// Runs the type checker and the tests in a copy that has the other supported major versions of our peers.
// Arguments go to jest.
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { repository, run, scratchFolder } from './workspace.js';

const copy = scratchFolder();
for (const file of run(repository, 'git', ['ls-files', '-z']).split('\0').filter(Boolean)) {
  cpSync(join(repository, file), join(copy, file));
}
const nest = ['common', 'core', 'microservices', 'testing', 'platform-express', 'terminus'].map(
  (name) => `@nestjs/${name}@11`,
);
const others = ['@nestjs/config@4', '@google-cloud/pubsub@6', 'ioredis@5'];
run(copy, 'npm', ['install', '--save-dev', '--ignore-scripts', '--legacy-peer-deps', ...nest, ...others]);
run(copy, 'npm', ['run', 'typecheck'], { show: true });
run(copy, 'npm', ['test', '--', ...process.argv.slice(2)], { show: true, minutes: 30 });
