import { expect, test } from "vitest";
import type { MinionResult } from "../../api/types";
import { groupEntries, toEntry } from "./groups";
import { readRuns, readStates } from "./states";

function grouped(...results: Partial<MinionResult>[]): string[][] {
  const entries = results.map(
    (own, at) => toEntry({ minion: `m${at}`, outcome: "succeeded", ...own } as MinionResult)[0],
  );
  return groupEntries(entries).map((group) => group.entries.map(({ minion }) => minion));
}

const run = (state: object) => ({ return: { "cmd_|-a_|-a_|-run": { result: true, ...state } } });

test("failures come first, and then the rarest", () => {
  expect(
    grouped({ return: 1 }, { return: 1 }, { return: "1" }, { return: 1, outcome: "failed" }),
  ).toEqual([["m3"], ["m2"], ["m0", "m1"]]);
});

test("state runs that differ only in times and process ids are one group", () => {
  expect(
    grouped(
      run({ duration: 1, changes: { pid: 1, stdout: "x" } }),
      run({ duration: 2, changes: { pid: 2, stdout: "x" } }),
      run({ duration: 1, changes: { pid: 1, stdout: "y" } }),
    ),
  ).toEqual([["m2"], ["m0", "m1"]]);
});

test("silences are grouped by cause, whatever the address", () => {
  const offline = (reason: string) => ({ outcome: "offline" as const, reason });
  expect(
    grouped(
      offline("Nothing from 192.0.2.1"),
      offline("Nothing from 192.0.2.2"),
      offline("No key"),
    ),
  ).toEqual([["m2"], ["m0", "m1"]]);
});

test("states are sorted by verdict, whatever a minion puts in their fields", () => {
  const states = readStates({
    "a_|-same_|-x_|-y": { result: true, changes: {} },
    "a_|-changed_|-x_|-y": { result: true, changes: "text", duration: "3 ms" },
    "a_|-dry_|-x_|-y": { result: null, __id__: 7, name: {} },
    "a_|-odd_|-x_|-y": { result: "yes", __run_num__: "first" },
  });
  expect(states?.map(({ id, verdict }) => `${id} ${verdict}`)).toEqual([
    "odd failed",
    "dry would change",
    "changed changed",
    "same unchanged",
  ]);
  expect(readStates(["No matching sls found"])).toBeUndefined();
});

test("a looked-up state run has every minion, the worst first", () => {
  const data = { a: run({}).return, b: run({ result: false }).return, c: ["Rendering failed"] };
  const runs = readRuns({ outputter: "highstate", data });
  expect(runs?.map(({ minion, states }) => [minion, states?.[0]?.verdict])).toEqual([
    ["b", "failed"],
    ["c", undefined],
    ["a", "unchanged"],
  ]);
  expect(readStates({ outputter: "highstate", data })).toBeUndefined();
});
