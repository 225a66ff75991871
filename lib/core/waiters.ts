/** Those who wait for something to happen, such as a queue to empty. */
export class Waiters {
  private readonly waiting: (() => void)[] = [];

  /** Resolves at the next `wake`, or at once if `isOver` says that there is nothing to wait for. */
  wait(isOver = false): Promise<void> {
    return isOver ? Promise.resolve() : new Promise((resolve) => this.waiting.push(resolve));
  }

  wake(): void {
    while (this.waiting.length > 0) this.waiting.pop()?.();
  }
}
