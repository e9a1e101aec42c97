/** A call's arguments as text, much as the `salt` command takes them. */

import { parseArgumentJson } from "./json";

export interface Arguments {
  args: unknown[];
  kwargs: Record<string, unknown>;
}

const KEYWORD = /^([A-Za-z_][\w.-]*)=(?!=)/;
const PYTHON_WORDS = new Map([
  ["True", true],
  ["False", false],
  ["None", null],
]);

/** A word is a number only if that loses nothing: `1.10` and `0644` stay text. */
function typed(word: string): unknown {
  if (PYTHON_WORDS.has(word)) return PYTHON_WORDS.get(word);
  const value = jsonOr(word, word);
  return JSON.stringify(value) === word ? value : word;
}

function jsonOr(text: string, otherwise: unknown): unknown {
  try {
    return parseArgumentJson(text);
  } catch {
    return otherwise;
  }
}

/** The length of the JSON list or object that starts the text. */
function bracketed(text: string): number {
  let depth = 0;
  for (const token of text.matchAll(/"(?:[^"\\]|\\.)*"|[[\]{}]/gs)) {
    if ("[{".includes(token[0])) depth += 1;
    if ("]}".includes(token[0]) && --depth === 0) return token.index + 1;
  }
  throw new SyntaxError(`A ${text.charAt(0)} is not closed.`);
}

/** The value that starts the text, and how many characters it takes. */
function readValue(text: string): [unknown, number] {
  if (/^[[{]/.test(text)) {
    const source = text.slice(0, bracketed(text));
    const value = jsonOr(source, undefined);
    if (value === undefined)
      throw new SyntaxError(`${source} is not JSON. Quote it to pass it as text.`);
    return [value, source.length];
  }
  if (/^["']/.test(text)) {
    const source = /^(?:"(?:[^"\\]|\\.)*"|'[^']*')/s.exec(text)?.[0];
    if (source === undefined) throw new SyntaxError(`A ${text.charAt(0)} is not closed.`);
    const inner = source.slice(1, -1);
    if (source.startsWith("'"))
      return [/^[[{]/.test(inner) ? jsonOr(inner, inner) : inner, source.length];
    // As in a shell, a backslash guards only a quote or itself.
    return [inner.replace(/\\(["\\])/g, "$1"), source.length];
  }
  const word = /^\S*/.exec(text)?.[0] ?? "";
  return [typed(word), word.length];
}

/** Throws a `SyntaxError` that says what is wrong. */
export function parseArguments(line: string): Arguments {
  const args = [];
  const kwargs = new Map<string, unknown>();
  for (let rest = line.trim(); rest;) {
    const name = KEYWORD.exec(rest)?.[1];
    rest = rest.slice(name === undefined ? 0 : name.length + 1);
    const [value, length] = readValue(rest);
    if (/\S/.test(rest.charAt(length)))
      throw new SyntaxError(`A space must follow ${rest.slice(0, length)}.`);
    if (name === undefined) args.push(value);
    else if (kwargs.has(name)) throw new SyntaxError(`${name} is given twice.`);
    else kwargs.set(name, value);
    rest = rest.slice(length).trimStart();
  }
  return { args, kwargs: Object.fromEntries(kwargs) };
}

function formatValue(value: unknown): string {
  if (typeof value !== "string") return JSON.stringify(value);
  const isBare = /^[^\s"'[{=][^\s=]*$/.test(value) && typed(value) === value;
  return isBare ? value : `"${value.replace(/["\\]/g, "\\$&")}"`;
}

/** The line that `parseArguments` reads back as these. */
export function formatArguments({ args, kwargs }: Arguments): string {
  const named = Object.entries(kwargs).map(([name, value]) => `${name}=${formatValue(value)}`);
  return [...args.map(formatValue), ...named].join(" ");
}
