import { expect, test } from "vitest";
import { describePace, FIRST_PACE, readPace, type PaceDraft } from "./pace";

const NONE = { args: [], kwargs: {} };
const stages = (...sizes: string[]) => sizes.map((size) => ({ size, holds: size === "1" }));
const read = (draft: Partial<PaceDraft>, ...expected: unknown[]) =>
  readPace({ ...FIRST_PACE, ...draft }, NONE, { args: expected, kwargs: {} });

test("one stage is a batch size, and several are stages with their holds", () => {
  const rest = { batch_wait_seconds: 0, max_failures: 0 };
  expect(read({}).pace).toEqual({ batch_size: "25%", ...rest });
  const { pace = {} } = read({ stages: stages("1", " 10% ", "50") });
  expect(pace).toEqual({ stages: [1, "10%", 50], hold_after: [1], ...rest });
  expect(describePace(pace)).toBe(
    "It goes in batches of 1, then 10%, then 50. It holds after stage 1 until it is resumed. It halts at the first failure.",
  );
});

test("the batch size may be empty only with a group", () => {
  expect(read({ stages: stages("") }).pace).toBeUndefined();
  const { pace } = read({ stages: stages(""), groupBy: "rack" });
  expect(pace).toEqual({ group_by: "rack", batch_wait_seconds: 0, max_failures: 0 });
});

test.each(["0", "0%", "101%", "1.5", "-1", "all"])("%s is no size of a stage", (size) => {
  const { pace, problems } = read({ stages: stages("2", size) });
  expect(pace).toBeUndefined();
  expect(problems.stages.map(Boolean)).toEqual([false, true]);
});

test("a check expects nothing, or one value, which may be null or false", () => {
  const check = { hasCheck: true, checkFunction: "test.ping" };
  expect(read(check).pace?.check).not.toHaveProperty("expect");
  expect(read(check, null).pace?.check).toHaveProperty("expect", null);
  expect(read(check, false).pace?.check).toHaveProperty("expect", false);
  expect(read(check, "two", "words").problems.expect).toBeDefined();
  expect(read({ hasCheck: true }).pace).toBeUndefined();
});
