/** Writes a call's arguments as text. Only the gateway reads such a line: see `api/arguments.ts`. */

import { isRawNumber, isRecord } from "./json";

export interface Arguments {
  args: unknown[];
  kwargs: Record<string, unknown>;
}

/** What YAML, or the `salt` command, reads as something other than text. */
const RESERVED = /^(yes|no|on|off|true|false|null|none)$/i;

/** Whether Salt reads this text as itself: it is no number, list, map, comment or keyword. */
const staysText = (text: string) =>
  /^[A-Za-z/]([ -~]*[!-~])?$/.test(text) && !/#|^[\w.-]+=/.test(text) && !RESERVED.test(text);

/** YAML takes fewer characters as they are than JSON does, and `salt` takes a `#` for a comment. */
const yamlText = (text: string) =>
  JSON.stringify(text).replace(
    /[#\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

function yaml(value: unknown): string {
  if (typeof value === "string") return yamlText(value);
  if (Array.isArray(value)) return `[${value.map(yaml).join(", ")}]`;
  if (isRecord(value)) {
    const entries = Object.entries(value).map(([name, one]) => `${yamlText(name)}: ${yaml(one)}`);
    return `{${entries.join(", ")}}`;
  }
  const text = isRawNumber(value) ? value.rawJSON : JSON.stringify(value);
  // YAML 1.1 reads an exponent only after a point, and with a sign.
  return text.replace(
    /^(-?\d+)(\.\d+)?e([+-]?)/i,
    (_, whole: string, fraction: string | undefined, sign: string) =>
      `${whole}${fraction ?? ".0"}e${sign || "+"}`,
  );
}

export const shellQuoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;

function typedWord(value: unknown): string {
  const text = typeof value === "string" && staysText(value) ? value : yaml(value);
  return /^[\w./@%+,:-]+$/.test(text) ? text : shellQuoted(text);
}

function line({ args, kwargs }: Arguments, word: (value: unknown) => string): string {
  const named = Object.entries(kwargs).map(([name, value]) => `${name}=${word(value)}`);
  return [...args.map(word), ...named].join(" ");
}

/** The line that the gateway and the `salt` command read back as these, for the form. */
export const formatArguments = (given: Arguments): string => line(given, typedWord);

const shownWord = (value: unknown) =>
  typeof value === "string" && staysText(value) && !/[\s"'=]/.test(value)
    ? value
    : JSON.stringify(value);

/** For reading: each value as JSON, so that its type and line breaks show, and plain words bare. */
export const showArguments = (given: Arguments): string => line(given, shownWord);

export function typeName(value: unknown): string {
  if (typeof value === "string") return "text";
  if (typeof value === "boolean") return "boolean";
  if (value === null) return "none";
  if (Array.isArray(value)) return "list";
  return isRecord(value) ? "map" : "number";
}
