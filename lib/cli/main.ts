#!/usr/bin/env node
import { runCommand } from './run-command.js';

// A reader such as `head` may close the pipe early.
process.stdout.on('error', () => process.exit(0));
void runCommand(process.argv.slice(2), process.env).then((code) => (process.exitCode = code));
