/** Nest's metadata keys, which its package roots do not export. */
export const METADATA = {
  handlerType: 'microservices:handler_type',
  transport: 'microservices:transport',
  extras: 'microservices:pattern_extras',
  parameters: '__routeArguments__',
  guards: '__guards__',
  interceptors: '__interceptors__',
  pipes: '__pipes__',
  filters: '__exceptionFilters__',
} as const;

/** The value under `handlerType` for `@EventPattern`. */
export const EVENT_HANDLER = 2;
export const PAYLOAD_PARAMETER = 3;
export const CONTEXT_PARAMETER = 6;

export function listUnder(key: string, target: object): unknown[] {
  return (Reflect.getMetadata(key, target) as unknown[] | undefined) ?? [];
}
