interface Level<T> {
  value?: T;
  readonly children: Map<string, Level<T>>;
}

/** Values by topic, in a tree, so that a filter reads only the branches that it matches. */
export class RetainedMessages<T> {
  private readonly root: Level<T> = { children: new Map() };

  set(topic: string, value: T): void {
    let level = this.root;
    for (const name of topic.split('/')) {
      const child = level.children.get(name) ?? { children: new Map() };
      level.children.set(name, child);
      level = child;
    }
    level.value = value;
  }

  delete(topic: string): void {
    const names = topic.split('/');
    const path = [this.root];
    for (const name of names) {
      const child = path[path.length - 1].children.get(name);
      if (!child) return;
      path.push(child);
    }
    path[names.length].value = undefined;
    for (let depth = names.length; depth > 0 && !path[depth].value && path[depth].children.size === 0; depth--) {
      path[depth - 1].children.delete(names[depth - 1]);
    }
  }

  match(filter: string): T[] {
    const names = filter.split('/');
    const found: T[] = [];
    const visit = (level: Level<T>, depth: number): void => {
      const name = names[depth] as string | undefined;
      // '#' matches its parent level too.
      if ((name === undefined || name === '#') && level.value) found.push(level.value);
      if (name === undefined) return;
      if (name !== '+' && name !== '#') {
        const child = level.children.get(name);
        return child && visit(child, depth + 1);
      }
      for (const [childName, child] of level.children) {
        if (level !== this.root || !childName.startsWith('$')) visit(child, name === '#' ? depth : depth + 1);
      }
    };
    visit(this.root, 0);
    return found;
  }
}
