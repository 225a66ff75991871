import { type HandlerOutcome, RETRY_COUNT_HEADER, type SettledEvent } from 'nestjs-outcomes';

const startedAt = Date.now();

export function print(who: string, what: string): void {
  console.log(`${((Date.now() - startedAt) / 1000).toFixed(1).padStart(5)} s  ${who.padEnd(17)} ${what}`);
}

export function printSettled({ handler, delivery, outcome }: SettledEvent): void {
  const count = delivery.headers[RETRY_COUNT_HEADER];
  const header = count === undefined ? '' : ` (${RETRY_COUNT_HEADER}: ${Number(count)})`;
  const body = delivery.body.toString('utf8', 0, 80).replace(/\p{Cc}/gu, ' ');
  print(handler, `${body} attempt ${delivery.attempt}${header}: ${describe(outcome)}`);
}

function describe({ kind, delay, reason }: HandlerOutcome): string {
  if (kind === 'retry') return delay ? `retry in ${delay / 1000} s` : 'retry now';
  return reason === undefined ? kind : `${kind}, ${reason}`;
}
