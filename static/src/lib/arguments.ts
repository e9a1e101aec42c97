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

/** Refuses a number that would be sent with other digits than were typed. */
function readJson(source: string, advice: string): unknown {
  const value = jsonOr(source, undefined);
  if (value === undefined) throw new SyntaxError(`${source} is not JSON. ${advice}`);
  for (const [token] of source.matchAll(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/gs)) {
    if (token.startsWith('"') || typed(token) !== token) continue;
    const sent = JSON.stringify(parseArgumentJson(token));
    throw new SyntaxError(`${token} would be sent as ${sent}. Write that, or "${token}" for text.`);
  }
  return value;
}

/** As in a shell, quotes may start inside a word, and a backslash guards only `"` or itself. */
function readWord(text: string): [string, number] {
  let [word, length] = ["", 0];
  for (const [part] of text.matchAll(/"(?:[^"\\]|\\.)*"|'[^']*'|[^\s"']+/gsy)) {
    if (part.startsWith('"')) word += part.slice(1, -1).replace(/\\(["\\])/g, "$1");
    else word += part.startsWith("'") ? part.slice(1, -1) : part;
    length += part.length;
  }
  if (/["']/.test(text.charAt(length)))
    throw new SyntaxError(`A ${text.charAt(length)} is not closed.`);
  return [word, length];
}

/** The value that starts the text, and how many characters it takes. `name` is its keyword. */
function readValue(text: string, name?: string): [unknown, number] {
  if (/^[[{]/.test(text)) {
    const source = text.slice(0, bracketed(text));
    return [readJson(source, "Quote it to pass it as text."), source.length];
  }
  const [word, length] = readWord(text);
  if (word.length === length) return [typed(word), length];
  // People bring `name='{…}'` from the `salt` command, which reads a map there. Pillar is always one.
  if (name === "pillar" && word.startsWith("{"))
    return [readJson(word, "Put its names and texts in double quotes."), length];
  if (name !== undefined && /^'[[{]/.test(text) && jsonOr(word, undefined) !== undefined) {
    throw new SyntaxError(
      `${name} could be JSON or text. Leave out the single quotes for JSON, or use double quotes for text.`,
    );
  }
  return [word, length];
}

/** Throws a `SyntaxError` that says what is wrong. */
export function parseArguments(line: string): Arguments {
  const args = [];
  const kwargs = new Map<string, unknown>();
  for (let rest = line.trim(); rest;) {
    const name = KEYWORD.exec(rest)?.[1];
    rest = rest.slice(name === undefined ? 0 : name.length + 1);
    const [value, length] = readValue(rest, name);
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
  const isBare = /^[^\s"'[{=][^\s"'=]*$/.test(value) && typed(value) === value;
  return isBare ? value : `"${value.replace(/["\\]/g, "\\$&")}"`;
}

/** The line that `parseArguments` reads back as these. */
export function formatArguments({ args, kwargs }: Arguments): string {
  const named = Object.entries(kwargs).map(([name, value]) => `${name}=${formatValue(value)}`);
  return [...args.map(formatValue), ...named].join(" ");
}
