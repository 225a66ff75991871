const MAX_BYTES = 1024;
const ELLIPSIS = '...';
const UNSAFE = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Noncharacter_Code_Point}\p{Bidi_Control}]/gu;

/** Text with the characters escaped that a terminal or log would act on, or that a broker disconnects for. */
export function escapeText(text: string, escape: (character: string) => string = asCodePoint): string {
  return text.replace(UNSAFE, escape);
}

function asCodePoint(character: string): string {
  return `\\u{${(character.codePointAt(0) as number).toString(16)}}`;
}

/** Escaped text of at most 1 KB, fit for a header or a log line. */
export function safeText(text: string): string {
  const escaped = escapeText(text.slice(0, MAX_BYTES + 1));
  if (Buffer.byteLength(escaped) <= MAX_BYTES) return escaped;
  const { read } = new TextEncoder().encodeInto(escaped, new Uint8Array(MAX_BYTES - ELLIPSIS.length));
  return escaped.slice(0, read) + ELLIPSIS;
}
