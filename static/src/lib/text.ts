import { isRawNumber, isRecord } from "./json";

const numbers = new Intl.NumberFormat("en");

export const number = (count: number): string => numbers.format(count);

export const plural = (count: number, noun: string): string =>
  `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const sum = (counts: Iterable<number>): number => [...counts].reduce((a, b) => a + b, 0);

export const clip = (text: string, length: number): string =>
  text.length > length ? `${text.slice(0, length)}…` : text;

/** The API's causes are clauses. */
export const sentence = (clause: string): string =>
  clause.charAt(0).toUpperCase() + clause.slice(1) + (/[.?!]$/.test(clause) ? "" : ".");

export function duration(seconds: number): string {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  const minutes = Math.floor(seconds / 60);
  const text =
    minutes < 60
      ? `${minutes} min ${Math.floor(seconds % 60)} s`
      : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return text.replace(/ 0 \w+$/, "");
}

export function relativeTime(time: number, now: number): string {
  const minutes = Math.abs(now - time) / 60_000;
  if (minutes < 1) return time - now > 5000 ? "in under a minute" : "just now";
  const span =
    minutes < 60
      ? `${Math.floor(minutes)} min`
      : minutes < 48 * 60
        ? `${Math.floor(minutes / 60)} h`
        : `${Math.round(minutes / 1440)} days`;
  return time < now ? `${span} ago` : `in ${span}`;
}

const two = (part: number) => String(part).padStart(2, "0");

export const localDate = (time: Date): string =>
  `${time.getFullYear()}-${two(time.getMonth() + 1)}-${two(time.getDate())}`;

export const localClock = (time: Date): string =>
  `${two(time.getHours())}:${two(time.getMinutes())}:${two(time.getSeconds())}`;

export const localTime = (time: Date): string => `${localDate(time)} ${localClock(time)}`;

const isBranch = (value: unknown): value is object =>
  Array.isArray(value) ? value.length > 0 : isRecord(value) && Object.keys(value).length > 0;

/** Text of one line that could be taken for another value, or whose spaces would not show. */
const needsQuotes = (text: string) =>
  !text.includes("\n") &&
  /^(true|false|null|\[\]|\{\}|-?\d+(\.\d+)?(e[+-]?\d+)?|".*"|)$|^\s|\s$/.test(text);

function scalar(value: unknown): string {
  if (typeof value === "string") return needsQuotes(value) ? JSON.stringify(value) : value;
  if (isRawNumber(value)) return value.rawJSON;
  return value === undefined ? "" : JSON.stringify(value);
}

/**
 * A value as indented lines, cut off after about `limit` characters. The work stops there too, so
 * a huge value costs no more than a small one.
 */
export function outline(value: unknown, limit: number): { text: string; isCut: boolean } {
  let text = "";
  const write = (node: unknown, indent: string): void => {
    if (!isBranch(node)) {
      text += scalar(node)
        .slice(0, limit + 1)
        .replaceAll("\n", `\n${indent}`);
      return;
    }
    const isList = Array.isArray(node);
    let separator = "";
    for (const key of isList ? node.keys() : Object.keys(node)) {
      if (text.length > limit) return;
      const child = (node as Record<string, unknown>)[key];
      const isBlock = isBranch(child) || (typeof child === "string" && child.includes("\n"));
      text += separator + (isList ? "- " : `${key}:${isBlock ? `\n${indent}  ` : " "}`);
      write(child, `${indent}  `);
      separator = `\n${indent}`;
    }
  };
  write(value, "");
  return { text: text.slice(0, limit), isCut: text.length > limit };
}

/** A value on one line, at no more cost than `outline`. */
export function oneLine(value: unknown, length = 160): string {
  let text = "";
  const write = (node: unknown, isInner: boolean): void => {
    if (!isBranch(node)) {
      text += scalar(node).slice(0, length + 1);
      return;
    }
    const isList = Array.isArray(node);
    let separator = "";
    if (isInner) text += isList ? "[" : "{";
    for (const key of isList ? node.keys() : Object.keys(node)) {
      if (text.length > length) return;
      text += isList ? separator : `${separator}${key}: `;
      write((node as Record<string, unknown>)[key], true);
      separator = ", ";
    }
    if (isInner) text += isList ? "]" : "}";
  };
  write(value, false);
  return clip(text, length).replace(/\s*\n\s*/g, " ↵ ");
}

/** For a label, where `12` and `"12"` mean the same. */
export const asLabel = (value: unknown, length: number): string =>
  typeof value === "string" ? clip(value, length) : oneLine(value, length);
