import { describeError } from '../core/errors.js';
import { HELP, parseInvocation, UsageError } from './invocation.js';
import { Terminal } from './terminal.js';

const EXIT_CODES: Readonly<Record<string, number>> = { CONFIGURATION: 2, NOT_FOUND: 3, NOT_CONFIRMED: 4 };

/** Resolves to the exit code. */
export async function runCommand(args: string[], env: NodeJS.ProcessEnv): Promise<number> {
  const terminal = new Terminal(args.includes('--json'));
  try {
    const invocation = parseInvocation(args);
    const { subscription, topic, redis, postgres } = invocation.flags;
    const isOnTopic = topic !== undefined || (subscription !== undefined && (redis ?? postgres) === undefined);
    if (invocation.command === 'help') console.log(HELP);
    else if (isOnTopic) await (await import('./pubsub-command.js')).runOnPubSub(invocation, terminal);
    else await (await import('./store-commands.js')).runOnStore(invocation, env, terminal);
    return 0;
  } catch (error) {
    terminal.note(describeError(error));
    if (!(error instanceof UsageError)) return EXIT_CODES[String((error as { code?: unknown }).code)] ?? 1;
    terminal.note('See nestjs-outcomes --help.');
    return 2;
  }
}
