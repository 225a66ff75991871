/** Those who wait for something to happen, such as a queue to empty. */
export class Waiters {
  private readonly waiting: (() => void)[] = [];

  /** Resolves at the next `wake`, or at once if `isOver` says that there is nothing to wait for. */
  wait(isOver = false): Promise<void> {
    return isOver ? Promise.resolve() : new Promise((resolve) => this.waiting.push(resolve));
  }

  wake(): void {
    if (this.waiting.length > 0) for (const resolve of this.waiting.splice(0)) resolve();
  }
}
