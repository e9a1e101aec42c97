/** What a task's form holds, and the typed inputs that it stands for. */

import type { TaskInput } from "../../api/types";
import { parseArgumentJson } from "../../lib/json";
import { plural } from "../../lib/text";

/**
 * By name, each field that the user has changed. A list has a line for each item, and a choice is
 * its value as JSON.
 */
export type Texts = ReadonlyMap<string, string>;

/** The values to choose from, unless they are typed. A switch would show a default that is not there. */
export function choicesOf(input: TaskInput): unknown[] | undefined {
  if (input.type === "boolean") return input.default === null ? [true, false] : undefined;
  return input.enum ?? undefined;
}

export const linesOf = (text: string): string[] =>
  text.split(/\r?\n/).filter((line) => line.trim() !== "");

export function toText(input: TaskInput, value: unknown): string {
  const one = (item: unknown) =>
    typeof item === "string" && !choicesOf(input) ? item : JSON.stringify(item);
  return value === null ? "" : [value].flat().map(one).join("\n");
}

export const textOf = (input: TaskInput, texts: Texts): string =>
  texts.get(input.name) ?? toText(input, input.default);

/** The bounds of an integer, as words that follow "a whole number". */
export function rangeOf({ minimum, maximum }: TaskInput): string {
  const [least, most] = [JSON.stringify(minimum), JSON.stringify(maximum)];
  if (minimum === null) return maximum === null ? "" : ` up to ${most}`;
  return maximum === null ? ` of at least ${least}` : ` from ${least} to ${most}`;
}

/** Throws what is wrong. Patterns are Python's, so only the gateway applies them. */
function readItem(input: TaskInput, text: string): unknown {
  const choices = choicesOf(input);
  if (choices) {
    const chosen = choices.find((choice) => JSON.stringify(choice) === text);
    if (chosen === undefined) throw new RangeError("Choose one of the values.");
    return chosen;
  }
  if (input.type === "boolean") return text === "true";
  if ((input.item_type ?? input.type) !== "integer") return text;
  const isInteger = /^-?\d+$/.test(text.trim());
  const [least, most] = [input.minimum ?? -Infinity, input.maximum ?? Infinity];
  if (!isInteger || Number(text) < least || Number(text) > most)
    throw new RangeError(`Enter a whole number${rangeOf(input)}.`);
  return parseArgumentJson(BigInt(text).toString());
}

function readList(input: TaskInput, text: string): unknown[] {
  const items = linesOf(text).map((line) => readItem(input, line));
  const { min_items: least, max_items: most } = input;
  if (least !== null && items.length < least)
    throw new RangeError(`Give at least ${plural(least, "item")}.`);
  if (most !== null && items.length > most)
    throw new RangeError(`Give at most ${plural(most, "item")}.`);
  return items;
}

function admitsEmptyText({ type, pattern }: TaskInput): boolean {
  if (type !== "string" || pattern === null) return false;
  try {
    return new RegExp(`^(?:${pattern})$`).test("");
  } catch {
    // It uses what only Python has, so the gateway decides.
    return true;
  }
}

/** Undefined leaves the input out. A default that the form shows is sent, since that was agreed to. */
function readInput(input: TaskInput, text: string): unknown {
  const isEmpty = text === "";
  if (isEmpty && !input.required && input.default === null) return undefined;
  if (input.type === "list") return readList(input, text);
  if (isEmpty && !admitsEmptyText(input))
    throw new RangeError(choicesOf(input) ? "Choose one of the values." : "Enter a value.");
  return readItem(input, text);
}

export function readInputs(inputs: readonly TaskInput[], texts: Texts) {
  const values = new Map<string, unknown>();
  const problems = new Map<string, string>();
  for (const input of inputs) {
    try {
      const value = readInput(input, textOf(input, texts));
      if (value !== undefined) values.set(input.name, value);
    } catch (error) {
      problems.set(input.name, (error as Error).message);
    }
  }
  return { values: Object.fromEntries(values), problems };
}
