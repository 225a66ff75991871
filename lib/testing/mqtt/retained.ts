import type { BrokerMessage } from './message.js';

interface Level {
  message?: BrokerMessage;
  below?: Map<string, Level>;
}

/** Retained messages in a tree of topic levels, so that a filter costs only what it matches. */
export class RetainedMessages {
  private readonly root: Level = {};

  /** An empty payload clears the topic. */
  put(message: BrokerMessage): void {
    const names = message.topic.split('/');
    const path = [this.root];
    for (const name of names) {
      const below = (path[path.length - 1].below ??= new Map<string, Level>());
      if (!below.has(name)) below.set(name, {});
      path.push(below.get(name) as Level);
    }
    path[names.length].message = message.payload.length > 0 ? message : undefined;
    for (let depth = names.length; depth > 0 && !path[depth].message && !path[depth].below?.size; depth--) {
      path[depth - 1].below?.delete(names[depth - 1]);
    }
  }

  match(filter: string, now: number): BrokerMessage[] {
    const names = filter.split('/');
    const found: BrokerMessage[] = [];
    const queue: [Level, number][] = [[this.root, 0]];
    for (const [level, depth] of queue) {
      const name = names.at(depth);
      const { message, below } = level;
      if ((name === undefined || name === '#') && message && message.expiresAt > now) found.push(message);
      if (name === undefined || !below) continue;
      if (name === '+' || name === '#') {
        for (const [childName, child] of below) {
          if (level !== this.root || !childName.startsWith('$')) queue.push([child, name === '#' ? depth : depth + 1]);
        }
      } else if (below.has(name)) {
        queue.push([below.get(name) as Level, depth + 1]);
      }
    }
    return found;
  }

  clear(): void {
    this.root.below = undefined;
  }
}
