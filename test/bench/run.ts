// npm run bench -- [--rounds N] [pattern that a row's title must match]
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { ownFigures } from './own-figures.js';
import { sideBySide } from './side-by-side.js';

const { values, positionals } = parseArgs({
  options: { rounds: { type: 'string', default: '3' } },
  allowPositionals: true,
});
const wanted = new RegExp(positionals[0] ?? '', 'i');
const isWanted = (title: string) => wanted.test(title);
const rounds = Number(values.rounds);

console.log(`${cpus().length} × ${cpus()[0].model}, Node ${process.version}, median of ${rounds} rounds`);
await sideBySide(isWanted, rounds);
await ownFigures(isWanted, rounds);
