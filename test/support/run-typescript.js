// `node --import ./test/support/run-typescript.js script.ts` runs a script against lib/ with no build step.
import { register } from 'node:module';
import './environment.js';

register('./typescript-hooks.js', import.meta.url);
