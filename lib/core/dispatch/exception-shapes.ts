// An app can hold two copies of Nest or of a validator, so nothing here may use `instanceof`.

type Fields = Readonly<Record<string, unknown>>;

/** A reason is cut at 1 KB, so more would never be read. */
const MOST_RULES = 50;
const MOST_WRAPPERS = 4;

function fieldsOf(value: unknown): Fields {
  return typeof value === 'object' && value !== null ? (value as Fields) : {};
}

function callIfPresent(value: unknown, method: string): unknown {
  const getter = fieldsOf(value)[method];
  return typeof getter === 'function' ? getter.call(value) : undefined;
}

/** What an `RpcException` was made with. */
export function rpcContent(error: unknown): unknown {
  return callIfPresent(error, 'getError');
}

/** Nest's `BadRequestException`, or a subclass. A 400 that a handler got from another service is none. */
export function isBadRequest(error: unknown): boolean {
  if (callIfPresent(error, 'getStatus') !== 400) return false;
  for (let link: unknown = error; link; link = Object.getPrototypeOf(link)) {
    if ((link as object).constructor?.name === 'BadRequestException') return true;
  }
  return false;
}

/** What a schema's `parse` throws, in Zod and its kin. */
export function isSchemaError(error: unknown): boolean {
  return Array.isArray(fieldsOf(error).issues);
}

export function statusOf(error: unknown): number | undefined {
  const { status, statusCode } = fieldsOf(error);
  const codes = [callIfPresent(error, 'getStatus'), statusCode, status];
  // Some apps put a gRPC code there.
  return codes.find((code): code is number => typeof code === 'number' && code >= 100);
}

/** The `message` of an `HttpException`'s response. */
export function responseMessage(error: unknown): unknown {
  return fieldsOf(callIfPresent(error, 'getResponse')).message;
}

/**
 * The validation errors that something carries, each as its field and its message: those of class-validator,
 * of a Standard Schema, and the messages of Nest's pipes, as a list or by field.
 */
export function brokenRules(carrier: unknown): string[] {
  const rules: string[] = [];
  for (const rule of rulesIn(carrier, 0)) if (rules.push(rule) === MOST_RULES) break;
  return rules;
}

function* rulesIn(carrier: unknown, wrappers: number): Iterable<string> {
  if (wrappers > MOST_WRAPPERS) return;
  if (Array.isArray(carrier)) {
    for (const item of carrier) yield* typeof item === 'string' ? [item] : rulesOf(item, '');
    return;
  }
  const { message, errors, issues, fieldErrors } = fieldsOf(callIfPresent(carrier, 'getResponse') ?? carrier);
  const inner = [issues, errors, fieldErrors, message].find(
    (candidate) => typeof candidate === 'object' && candidate !== null,
  );
  if (inner) return yield* rulesIn(inner, wrappers + 1);
  if (wrappers === 0) return;
  for (const [field, messages] of Object.entries(fieldsOf(carrier))) {
    if (!Array.isArray(messages)) continue;
    for (const text of messages) if (typeof text === 'string') yield `${field}: ${text}`;
  }
}

function* rulesOf(item: unknown, parents: string): Iterable<string> {
  const { property, constraints, children, path, message } = fieldsOf(item);
  if (Array.isArray(path) && typeof message === 'string') {
    const field = path
      .map((step) => fieldsOf(step).key ?? step)
      .filter((key) => typeof key === 'string' || typeof key === 'number')
      .join('.');
    yield field === '' ? message : `${field}: ${message}`;
  }
  const field = typeof property === 'string' ? `${parents}${property}` : 'the payload';
  for (const text of Object.values(fieldsOf(constraints))) if (typeof text === 'string') yield `${field}: ${text}`;
  if (Array.isArray(children)) for (const child of children) yield* rulesOf(child, `${field}.`);
}
