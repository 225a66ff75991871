import { createInterface } from 'node:readline/promises';
import { OutcomesError } from '../core/errors.js';
import { escapeText } from '../core/safe-text.js';

const WIDEST_CELL = 80;
const PROGRESS_INTERVAL = 1000;

/** Everything is printed through here, so that no message's text can act on the terminal. */
export class Terminal {
  constructor(private readonly isJson: boolean) {}

  /** `forPeople` is used without --json. */
  result(value: unknown, forPeople: () => string[]): void {
    const lines = this.isJson
      ? JSON.stringify(value, null, 2).split('\n').map(escapeJson)
      : forPeople().map((line) => escapeText(line));
    process.stdout.write(`${lines.join('\n')}\n`);
  }

  note(text: string): void {
    process.stderr.write(
      `${text
        .split('\n')
        .map((line) => escapeText(line))
        .join('\n')}\n`,
    );
  }

  /** Shows up only in work that takes a while. */
  progress(verb: string): (count: number) => void {
    let progressAt = Date.now();
    return (count) => {
      if (Date.now() - progressAt < PROGRESS_INTERVAL) return;
      progressAt = Date.now();
      this.note(`${verb} ${count} so far`);
    };
  }

  async confirm(question: string): Promise<void> {
    const prompt = createInterface({ input: process.stdin, output: process.stderr });
    process.stderr.write(`${escapeText(question)} [y/N] `);
    const answer = await prompt[Symbol.asyncIterator]().next();
    prompt.close();
    if (!/^y(es)?$/i.test(String(answer.value).trim())) {
      throw new OutcomesError('NOT_CONFIRMED', 'Nothing was changed. Answer y, or pass --yes.');
    }
  }
}

export function table(headings: string[], rows: (string | number | Date)[][]): string[] {
  const cells = [headings, ...rows].map((row) => row.map(cellText));
  const widths = headings.map((_, column) => cells.reduce((widest, row) => Math.max(widest, row[column].length), 0));
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column]))
      .join('  ')
      .trimEnd(),
  );
}

function cellText(value: string | number | Date): string {
  const text = escapeText(value instanceof Date ? value.toISOString() : String(value));
  return text.length > WIDEST_CELL ? `${text.slice(0, WIDEST_CELL - 3)}...` : text;
}

/** `JSON.stringify` leaves C1 controls and direction marks as they are. */
function escapeJson(line: string): string {
  return escapeText(line, (character) =>
    character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
  );
}
