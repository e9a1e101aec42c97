/** A line of arguments is read by the gateway, as `saltctl` and the `salt` command read it. */

import type { Arguments } from "../lib/arguments";
import { useDebounced } from "../lib/hooks";
import { parseArgumentJson } from "../lib/json";
import { sentence } from "../lib/text";
import { api } from "./client";
import { ONCE, useQuery } from "./queries";

export interface ReadArguments {
  given?: Arguments;
  problem?: string;
  /** Whether the two above still belong to an earlier line. Nothing may be sent meanwhile. */
  isStale: boolean;
}

const NONE: Arguments = { args: [], kwargs: {} };

export function useArguments(line: string): ReadArguments {
  const settled = useDebounced(line, 150);
  const load = async (signal: AbortSignal): Promise<Arguments> =>
    settled.trim()
      ? api.post("/arguments", { body: { line: settled }, signal, parse: parseArgumentJson })
      : NONE;
  const { data, error, isStale } = useQuery(settled, load, ONCE);
  if (!line.trim()) return { given: NONE, isStale: false };
  return {
    given: data,
    problem: error && sentence(inWordsOfALine(error.message)),
    isStale: isStale || settled !== line,
  };
}

/** The API names the fields `args` and `kwargs`, where a form has one line. */
export const inWordsOfALine = (cause: string): string =>
  cause
    .replace(/`args\[(\d+)\]`/g, (_, at: string) => `argument ${Number(at) + 1}`)
    .replace(/`kwargs\.([^`]+)`/g, "`$1`")
    .replace(/in `kwargs`(, under its parameter's name)?/g, "as `name=value`")
    .replace(/of `args`/g, "positional arguments")
    .replace(/`kwargs`/g, "the keywords");
