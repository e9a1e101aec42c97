import { expect, test } from "vitest";
import { countsOf } from "./members";

const rollout = {
  counts: { succeeded: 6, pending: 4 },
  failure_counts: { check_failed: 1, unchecked: 2 },
  check_counts: { passed: 2, pending: 1, failed: 1 },
  unsent: 3,
};

test("a minion has not succeeded until its check has passed", () => {
  expect(countsOf({ ...rollout, state: "running" })).toEqual({
    succeeded: 2,
    check_failed: 1,
    unchecked: 2,
    checking: 1,
    pending: 4,
  });
});

test("once the rollout has ended, only the batch that is out is pending", () => {
  expect(countsOf({ ...rollout, state: "cancelled" })).toMatchObject({ pending: 1, not_sent: 3 });
});
