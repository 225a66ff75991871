import { replayDeadLetters } from '../pubsub/publisher/replay.js';
import { type Invocation, UsageError } from './invocation.js';
import type { Terminal } from './terminal.js';

export async function runOnPubSub({ command, flags }: Invocation, terminal: Terminal): Promise<void> {
  const { subscription, topic, project: projectId } = flags;
  if (command !== 'dead replay' || !flags.all || !subscription || !topic || flags.handler) {
    throw new UsageError(
      'Give --redis or --postgres. With no store there is one command for Pub/Sub: dead replay --all --subscription NAME --topic NAME.',
    );
  }
  const replayed = await replayDeadLetters({
    subscription,
    topic,
    projectId,
    onProgress: terminal.progress('Replayed'),
  });
  terminal.result({ replayed }, () => [`Replayed ${replayed}.`]);
}
