import { describeError, OutcomesError } from '../core/errors.js';
import { persist } from '../core/retry-delay.js';
import { isSharedIdentity } from './names.js';
import { inPages, type Store, type StoreContext, type StoreFactory } from './store.js';

const TRIES = { first: 1000, longest: 3_600_000 };

/** Moves what a service has left under its former prefix into its store, however many tries that takes. */
export function takeAlong(newStore: StoreFactory, prefix: string, into: Store, context: StoreContext): Promise<void> {
  const { clock, report, member } = context;
  let hasFoundAny = false;
  const attempt = async (): Promise<void> => {
    const former = newStore();
    try {
      await former.open({ prefix, clock, report });
      const identity = await former.identity();
      // The name may as well be another service's group.
      if (identity === undefined || isSharedIdentity(identity)) return;
      hasFoundAny = true;
      let held = 0;
      for await (const page of former.list('toRemove')) {
        const records = page.filter(({ isHeld }) => !isHeld).map(({ record }) => record);
        held += page.length - records.length;
        await into.write({ put: records });
        await former.write({ remove: records });
        member?.changed();
      }
      for await (const summaries of former.letters()) {
        for (const page of inPages(summaries, ({ size }) => size)) {
          const letters = await former.readLetters(page.map(({ id }) => id));
          await into.write({ shelve: letters });
          await former.write({ unshelve: letters.map(({ id }) => id) });
        }
      }
      if (held > 0) throw new Error(`another process still has ${held} of them`);
    } finally {
      await former.close();
    }
  };
  // Access rules may well close a prefix that the service has never had, which is no fault.
  const failed = (cause: unknown): boolean => {
    const text = `The records under '${prefix}' could not be taken along yet: ${describeError(cause)}`;
    if (hasFoundAny) report(new OutcomesError('STORE_FAILED', text, { cause }));
    return true;
  };
  return persist(clock, attempt, failed, TRIES);
}
