/** The method by which a user's store is opened. Registered, since an app may load both builds of the library. */
export const NEW_STORE = Symbol.for('nestjs-outcomes.new-store');
