/** Turns a search of the fleet into a compound target. */

import { literalGlob, literalRegex } from "./targets";

export interface Search {
  /** Empty if there is nothing to search for. */
  target: string;
  /** The grains that it tests. */
  grains: string[];
}

const OPERATOR = /^(and|or|not|[()])$/i;

/** Takes `tier: web`, `tier = web` and `os:"Arch Linux"` each for one word. */
function wordsOf(search: string): string[] {
  const joined = search.replace(/"[^"]*"?|\s*(==?|:)\s*(?!(?:and|or|not)\s)/gi, (part, sign) =>
    sign ? part.trim() : part,
  );
  return (joined.match(/(?:"[^"]*"?|[^\s"])+/g) ?? []).flatMap((word) => {
    // A regular expression keeps its own brackets.
    const brackets = /[EPJ]@/.test(word) ? /^(\(*)(.*)()$/s : /^(\(*)(.*?)(\)*)$/s;
    const [, before = "", middle = "", after = ""] = brackets.exec(word) ?? [];
    const parts = [...before.split(""), middle, ...after.split("")];
    return parts.filter(Boolean).map((part) => part.replace(/"([^"]*)"?/g, unquote));
  });
}

const unquote = (_: string, text: string) => text.replace(/\s/g, "?");

function matcherOf(word: string): string {
  if (OPERATOR.test(word)) return word.toLowerCase();
  if (/^[A-Z]@/.test(word)) return word;
  const test = word.replace(/^([^:=]+)==?/, "$1:");
  if (test.includes(":")) return `G@${test}${test.endsWith(":") ? "*" : ""}`;
  if (/[*?[]/.test(word)) return word;
  // A glob has no way to ignore case.
  return `E@(?i).*${literalRegex(word)}`;
}

/**
 * Words must all fit, unless `or` or `not` says otherwise. A word is a part of an id, a glob of ids,
 * `grain:glob`, or one of a compound target. The values in `exact` must fit too.
 */
export function readSearch(search: string, exact: Record<string, string | null> = {}): Search {
  const words: string[] = [];
  for (const word of wordsOf(search).map(matcherOf)) {
    const endsTest = !/^(and|or|not|\()$/.test(words.at(-1) ?? "(");
    if (endsTest && !/^(and|or|\))$/.test(word)) words.push("and");
    words.push(word);
  }
  // An operator at the end is one whose next word is still being typed.
  while (/^(and|or|not|\()$/.test(words.at(-1) ?? "")) words.pop();
  const chosen = Object.entries(exact).flatMap(([name, value]) =>
    value ? `G@${name}:${literalGlob(value)}` : [],
  );
  const typed = words.includes("or") && chosen.length > 0 ? ["(", ...words, ")"] : words;
  return {
    target: [typed.join(" "), ...chosen].filter(Boolean).join(" and "),
    grains: words.flatMap((word) => /^G@([^,]+):/.exec(word)?.[1] ?? []),
  };
}
