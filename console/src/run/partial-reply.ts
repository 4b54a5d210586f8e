/** A reply that the model is still writing. */

import type { Retry, WatchReplyResponse } from "../service/api.js";

export interface PartialReply {
  step: number;
  text: string;
  reasoning: string;
  /** The last try has failed. */
  retry?: Retry;
}

const JSON_PROSE = /"(?:analysis|plan|keystrokes)"\s*:\s*"((?:[^"\\]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*)/g;
const XML_PROSE = /<(?:analysis|plan|keystrokes)\b[^>]*>([^<]*)/g;

export function withPiece(reply: PartialReply | undefined, piece: WatchReplyResponse): PartialReply {
  const before = piece.startsOver || reply?.step !== piece.step ? undefined : reply;
  return {
    step: piece.step,
    text: (before?.text ?? "") + piece.text,
    reasoning: (before?.reasoning ?? "") + piece.reasoning,
    retry: piece.retry,
  };
}

/** The words of a reply that may be cut off anywhere, without its dialect's punctuation. */
export function prose(text: string): string {
  const fields = [
    ...[...text.matchAll(JSON_PROSE)].map(([, quoted = ""]) => unquoted(quoted)),
    ...[...text.matchAll(XML_PROSE)].map(([, inner = ""]) => inner),
  ];
  if (fields.length === 0) {
    return /^\s*[{<`]/.test(text) ? "" : text;
  }
  return fields.map((field) => field.trim()).join("\n");
}

function unquoted(quoted: string): string {
  try {
    return JSON.parse(`"${quoted}"`) as string;
  } catch {
    // Models write raw line breaks in strings.
    return quoted;
  }
}
