#!/usr/bin/env node
import { runCommand } from './run-command.js';

// A reader such as `head` may close the pipe early.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') console.error(`Cannot write the output: ${error.message}`);
  process.exit(error.code === 'EPIPE' ? 0 : 1);
});
void runCommand(process.argv.slice(2), process.env).then((code) => (process.exitCode = code));
